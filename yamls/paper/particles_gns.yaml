# GNS at the size and with the noise that LagrangeBench uses. vars.name is any of its datasets.
vars:
  name: tgv2d
  particles: {kind: lagrangian_dataset, name: "${vars.name}", n_input_timesteps: 6, target: acceleration}
  rollouts: {template: "${vars.particles}", test_mode: parts_traj, n_pushforward_timesteps: 20}
name: ${vars.name} gns
stage_name: particles
datasets:
  train: {template: "${vars.particles}", noise_std: 3e-4}
  valid_rollout: {template: "${vars.rollouts}", split: valid}
  test_rollout: {template: "${vars.rollouts}", split: test}
model:
  kind: gns_model
  dim: 128
  depth: 10
  optim:
    kind: adam
    lr: 5e-4
    lr_scaler: {kind: constant_lr_scaler}
    schedule: {template: "${yaml:schedules/wupcos_percent}", template.vars.end_percent: 0.01}
trainer:
  objective: particles
  max_updates: 500000
  effective_batch_size: 2
  log_every_n_updates: 1000
  callbacks:
    - kind: offline_lagrangian_rollout_mesh_loss_callback
      every_n_updates: 10000
      dataset_key: valid_rollout
      sinkhorn_stride: 0
    - kind: best_checkpoint_callback
      every_n_updates: 10000
      metric_key: delta/valid_rollout/full_rollout/0to20/overall/mse
    - kind: offline_lagrangian_rollout_mesh_loss_callback
      every_n_updates: 500000
      dataset_key: test_rollout
      num_gifs: 1
