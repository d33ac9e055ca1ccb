# A model so small that the cost of the loop around it shows.
stage_name: small_upt

vars:
  lr: 2e-3
  epochs: 8
  batch_size: 2
  dim: 48
  flows:
    kind: cfd_dataset
    version: openfoam_sample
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
