# A small GNS: a minute or two for a thousand particles.
vars:
  data: {name: tgv2d} # or 'vars.data={path: FOLDER}', in LagrangeBench's layout
  updates: 1000
  particles: {template: "${vars.data}", kind: lagrangian_dataset, n_input_timesteps: 3, target: acceleration}
stage_name: particles

datasets:
  train: {template: "${vars.particles}", noise_std: 1e-4} # about a tenth of a typical acceleration
  test: {template: "${vars.particles}", split: test, test_mode: windows}
  test_rollout: {template: "${vars.particles}", split: test, test_mode: parts_traj, n_pushforward_timesteps: 20}

model:
  kind: gns_model
  dim: 32
  depth: 3
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 3e-3}

trainer:
  kind: particle_trainer
  max_updates: ${vars.updates}
  effective_batch_size: 1
  log_every_n_updates: 200
  callbacks:
    - {kind: offline_loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: offline_lagrangian_rollout_mesh_loss_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      num_gifs: 1
