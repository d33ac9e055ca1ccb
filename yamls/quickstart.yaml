# A small Universal Physics Transformer on the bundled OpenFOAM flows: about two minutes on two cores.
name: quickstart
stage_name: quickstart

vars:
  lr: 2e-3
  epochs: 8
  batch_size: 2
  dim: 48
  flows:
    kind: cfd_dataset
    version: openfoam_sample # for your own cases, name their folder here and add global_root
    split_sizes: [20, 0, 4]
    num_supernodes: 128

datasets:
  train:
    template: ${vars.flows}
    split: train
    num_input_timesteps: 2
    num_query_points: 256
  test:
    template: ${vars.flows}
    split: test
    num_input_timesteps: 2
  test_rollout:
    template: ${vars.flows}
    split: test
    num_input_timesteps: .inf # whole trajectories

model:
  kind: cfd_simformer_model
  optim: # each part gets one of these
    kind: adamw
    lr: ${vars.lr}
    lr_scaler: {kind: constant_lr_scaler}
    weight_decay: 0.05
    clip_grad_norm: 1.0
    schedule:
      template: ${yaml:schedules/wupcos_percent}
      template.vars.end_percent: 0.05
  encoder:
    kind: encoders.cfd_pool_transformer_perceiver
    gnn_dim: ${vars.dim}
    enc_dim: ${vars.dim}
    enc_depth: 0
    enc_num_attn_heads: 4
    relative_positions: true
    pos_cycles: 4
  latent:
    kind: latent.transformer_model
    dim: ${vars.dim}
    depth: 1
    num_attn_heads: 4
  decoder:
    kind: decoders.cfd_transformer_perceiver
    dim: ${vars.dim}
    depth: 0
    num_attn_heads: 4
    use_last_norm: true
    pos_cycles: 4
    point_skip: true
    residual_output: true

trainer:
  kind: cfd_simformer_trainer
  max_epochs: ${vars.epochs}
  effective_batch_size: ${vars.batch_size}
  radius_graph_r: 20
  radius_graph_max_num_neighbors: 8
  radius_graph_selection: nearest
  callbacks:
    - kind: offline_loss_callback
      dataset_key: test
      every_n_epochs: 4
    - kind: offline_correlation_time_callback
      dataset_key: test_rollout
      every_n_epochs: ${vars.epochs}
    - kind: offline_rollout_mesh_gif_callback
      dataset_key: test_rollout
      every_n_epochs: ${vars.epochs}
      max_samples: 1
      # Each frame is predicted from the true ones before it. Without this, the model runs on its own predictions.
      rollout_kwargs: {teacher_forcing: true}
