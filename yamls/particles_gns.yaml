# A small GNS: a minute or two for a thousand particles.
vars:
  data: {name: tgv2d} # or 'vars.data={path: FOLDER}', in LagrangeBench's layout
  updates: 1000
  particles: {template: "${vars.data}", kind: particle_dataset, position_frames: 3, target: acceleration}
stage_name: particles

datasets:
  train: {template: "${vars.particles}", noise_std: 1e-4} # about a tenth of a typical acceleration
  test: {template: "${vars.particles}", split: test, sample_type: single_steps}
  test_rollout: {template: "${vars.particles}", split: test, sample_type: trajectory_pieces, extra_frames: 20}

model:
  kind: gns_model
  dim: 32
  depth: 3
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 3e-3}

trainer:
  objective: particles
  max_updates: ${vars.updates}
  effective_batch_size: 1
  log_every_n_updates: 200
  callbacks:
    - {kind: loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: particle_rollout_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      num_gifs: 1
