# The winner of docs/comparison.md, cut down to two minutes on two cores, on the bundled OpenFOAM flows.
name: quickstart
stage_name: quickstart

vars:
  lr: 4e-3
  updates: 1000
  batch_size: 2
  dim: 16
  flows:
    kind: cfd_dataset
    version: openfoam_sample # for your own cases, name their folder here and add global_root
    split_sizes: [20, 0, 4]
    num_input_timesteps: 1
    grid_resolution: [32, 48] # the model interpolates each mesh onto this grid

datasets:
  train:
    template: ${vars.flows}
    split: train
    num_query_points: 384
    augmentation: {reflect: [y]} # the channel is symmetric
  test:
    template: ${vars.flows}
    split: test
  test_rollout:
    template: ${vars.flows}
    split: test
    num_input_timesteps: .inf # whole trajectories

model:
  kind: surrogate_model
  optim: # each part gets one of these
    template: ${yaml:optim/small_muon}
    template.vars.lr: ${vars.lr}
  conditioner: {kind: conditioners.parameter_conditioner, dim: 16} # tells it the inflow speed
  encoder: {kind: encoders.cfd_interpolate, dim: "${vars.dim}", add_positions: true}
  latent: {kind: latent.unet_model, dim: "${vars.dim}", depth: 3}
  decoder: {kind: decoders.cfd_interpolate, dim: 64, point_skip: true, residual_output: true}

trainer:
  kind: field_trainer
  max_updates: ${vars.updates}
  effective_batch_size: ${vars.batch_size}
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  unroll: # single steps at first, then ever longer rollouts
    mode: latent
    steps: 16
    ramp_updates: ["${eval:${vars.updates} // 4}", "${vars.updates}"]
    from_start: 0.3
  callbacks:
    - kind: offline_loss_callback
      dataset_key: test
      every_n_updates: ${eval:max(${vars.updates} // 2, 1)}
    - kind: offline_correlation_time_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout_kwargs: {mode: latent}
    - kind: offline_rollout_mesh_gif_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout_kwargs: {mode: latent}
      max_samples: 1
