# A small UPT that predicts the velocity field of particles five frames ahead: about a minute.
vars:
  data: {name: tgv2d} # or 'vars.data={path: FOLDER}', in LagrangeBench's layout
  updates: 1500
  block: {dim: 48, num_attn_heads: 4}
  particles:
    template: ${vars.data}
    kind: lagrangian_dataset
    n_input_timesteps: 3
    n_supernodes: 64
    radius_graph_r: 0.1
    radius_graph_max_num_neighbors: 16
stage_name: particles

datasets:
  train: {template: "${vars.particles}", n_pushforward_timesteps: 4}
  test: {template: "${vars.particles}", n_pushforward_timesteps: 4, split: test, test_mode: windows}
  test_rollout: {template: "${vars.particles}", n_pushforward_timesteps: 20, split: test, test_mode: parts_traj}

model:
  kind: surrogate_model
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 2e-3}
  encoder:
    kind: encoders.lagrangian_pool_transformer_perceiver
    gnn_dim: ${vars.block.dim}
    enc_dim: ${vars.block.dim}
    enc_depth: 0
    enc_num_attn_heads: 4
    relative_positions: true
    pos_cycles: 2
  latent: {kind: latent.transformer_model, kwargs: "${vars.block}", depth: 1}
  decoder: {kind: decoders.lagrangian_perceiver, kwargs: "${vars.block}", pos_cycles: 2}

trainer:
  kind: particle_trainer
  max_updates: ${vars.updates}
  effective_batch_size: 2
  log_every_n_updates: 300
  callbacks:
    - {kind: offline_loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: offline_lagrangian_rollout_mesh_loss_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      num_gifs: 1
