# The winner of docs/comparison.md, cut down to a few minutes on two cores, on the bundled OpenFOAM flows.
name: quickstart
stage_name: quickstart

vars:
  lr: 8e-3
  updates: 1000
  batch_size: 2
  dim: 16
  flows:
    kind: flow_dataset
    version: openfoam_sample_with_walls # for your own cases, name their folder here and add global_root
    split_sizes: [20, 0, 4]
    input_frames: 1
    grid_resolution: [32, 48] # the model interpolates each mesh onto this grid
    geometry: true # it is shown the walls, the inlet and the outlet at every step
    scales: {U: velocity, p: velocity**2} # in these units, slow and fast flows look alike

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
    input_frames: whole_trajectory # whole trajectories

model:
  kind: surrogate_model
  optim: # each part gets one of these
    template: ${yaml:optim/small_muon}
    template.vars.lr: ${vars.lr}
  conditioner: {kind: conditioners.parameters, dim: 16} # tells it the inflow speed
  encoder: {kind: encoders.grid_interpolation, dim: "${vars.dim}"}
  latent: {kind: latent.unet, dim: "${vars.dim}", depth: 3, warp: true}
  decoder: {kind: decoders.grid_interpolation, dim: 64}

trainer:
  objective: fields
  max_updates: ${vars.updates}
  effective_batch_size: ${vars.batch_size}
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  unroll: # single steps at first, then ever longer rollouts
    mode: latent
    steps: 16
    ramp_updates: ["${eval:${vars.updates} // 4}", "${vars.updates}"]
    from_start: 0.3
  callbacks:
    - kind: loss_callback
      dataset_key: test
      every_n_updates: ${eval:max(${vars.updates} // 2, 1)}
    - kind: rollout_scores_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout: {mode: latent}
    - kind: rollout_gif_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout: {mode: latent}
      max_samples: 1
