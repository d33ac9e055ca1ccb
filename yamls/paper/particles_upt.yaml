# UPT on LagrangeBench's Taylor-Green vortex, in steps of ten frames. Choose vars.name=tgv2d or tgv3d.
vars:
  name: tgv2d
  cases:
    tgv2d: {radius: 0.1, supernodes: 256, points: [1250, 2500]}
    tgv3d: {radius: 0.6, supernodes: 512, points: [4000, 8000]}
  chosen: ${select:${vars.name}:${vars.cases}}
  particles:
    kind: lagrangian_dataset
    name: ${vars.name}
    n_input_timesteps: 3
    graph_mode: radius_graph_with_supernodes
    n_supernodes: ${vars.chosen.supernodes}
    radius_graph_r: ${vars.chosen.radius}
    radius_graph_max_num_neighbors: 4
name: ${vars.name} upt
stage_name: particles
datasets:
  train: {template: "${vars.particles}", n_pushforward_timesteps: 9, num_points_range: "${vars.chosen.points}"}
  valid_rollout: {template: "${vars.particles}", split: valid, test_mode: full_traj}
  test_rollout: {template: "${vars.particles}", split: test, test_mode: full_traj}
model:
  kind: lagrangian_simformer_model
  optim:
    kind: adamw
    lr: 1e-3
    weight_decay: 0.05
    schedule: {template: "${yaml:schedules/wupcos_epoch}", template.vars.end_epoch: 10}
  conditioner: {kind: conditioners.timestep_conditioner_pdearena, dim: 192}
  encoder:
    kind: encoders.lagrangian_pool_transformer_perceiver
    kwargs: ${select:dim96to192:${yaml:models/encoders/pool_transformer_perceiver}}
    enc_depth: 4
    num_latent_tokens: 128
  latent: {kind: latent.transformer_model, dim: 192, num_attn_heads: 3, depth: 4}
  decoder: {kind: decoders.lagrangian_perceiver, dim: 192, num_attn_heads: 3}
trainer:
  objective: particles
  forward_kwargs: {reconstruct_prev_target: true, encode_target: true}
  precision: bfloat16
  backup_precision: float16
  max_epochs: 50
  effective_batch_size: 128
  max_batch_size: auto
  callbacks:
    - {kind: offline_lagrangian_large_t_rollout_mesh_loss_callback, every_n_epochs: 1, dataset_key: valid_rollout}
    - {kind: best_checkpoint_callback, every_n_epochs: 1, metric_key: ekin/valid_rollout/vel_error}
    - {kind: offline_lagrangian_large_t_rollout_mesh_loss_callback, every_n_epochs: 10, dataset_key: test_rollout}
    - kind: offline_lagrangian_rollout_mesh_loss_callback
      every_n_epochs: 50
      dataset_key: test_rollout
      num_rollout_timesteps: 20
      num_gifs: 1
