# A small UPT that predicts the velocity field of particles five frames ahead: about a minute.
vars:
  data: {name: tgv2d} # or 'vars.data={path: FOLDER}', in LagrangeBench's layout
  updates: 1500
  block: {dim: 48, attention_heads: 4}
  particles:
    template: ${vars.data}
    kind: particle_dataset
    position_frames: 3
    num_supernodes: 64
    neighbor_radius: 0.1
    max_neighbors: 16
stage_name: particles

datasets:
  train: {template: "${vars.particles}", extra_frames: 4}
  test: {template: "${vars.particles}", extra_frames: 4, split: test, sample_type: single_steps}
  test_rollout: {template: "${vars.particles}", extra_frames: 20, split: test, sample_type: trajectory_pieces}

model:
  kind: surrogate_model
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 2e-3}
  encoder:
    kind: encoders.particle_pooling
    pooling_dim: ${vars.block.dim}
    transformer_dim: ${vars.block.dim}
    transformer_depth: 0
    transformer_heads: 4
    relative_positions: true
    position_cycles: 2
  latent: {kind: latent.transformer, kwargs: "${vars.block}", depth: 1}
  decoder: {kind: decoders.deep_cross_attention, kwargs: "${vars.block}", position_cycles: 2}

trainer:
  objective: particles
  max_updates: ${vars.updates}
  effective_batch_size: 2
  log_every_n_updates: 300
  callbacks:
    - {kind: loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: particle_rollout_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      num_gifs: 1
