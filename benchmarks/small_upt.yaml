# A model so small that the cost of the loop around it shows.
stage_name: small_upt

vars:
  lr: 2e-3
  epochs: 8
  batch_size: 2
  dim: 48
  flows:
    kind: flow_dataset
    version: openfoam_sample
    split_sizes: [20, 0, 4]
    num_supernodes: 128

datasets:
  train:
    template: ${vars.flows}
    split: train
    input_frames: 2
    num_query_points: 256
  test:
    template: ${vars.flows}
    split: test
    input_frames: 2

model:
  kind: upt_model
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
    kind: encoders.supernode_pooling
    pooling_dim: ${vars.dim}
    transformer_dim: ${vars.dim}
    transformer_depth: 0
    transformer_heads: 4
    relative_positions: true
    position_cycles: 4
  latent:
    kind: latent.transformer
    dim: ${vars.dim}
    depth: 1
    attention_heads: 4
  decoder:
    kind: decoders.transformer_attention
    dim: ${vars.dim}
    depth: 0
    attention_heads: 4
    use_last_norm: true
    position_cycles: 4
    point_skip: true
    residual_output: true

trainer:
  objective: fields
  max_epochs: ${vars.epochs}
  effective_batch_size: ${vars.batch_size}
  neighbor_radius: 20
  max_neighbors: 8
  neighbor_selection: nearest
