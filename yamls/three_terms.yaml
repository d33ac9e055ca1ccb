# A small UPT with both reconstruction losses, which latent rollouts need. It is what docs/balancing.md measures.
name: three terms
stage_name: three_terms

vars:
  dim: 32
  updates: 2000
  flows:
    kind: flow_dataset
    version: openfoam_sample
    split_sizes: [17, 3, 4]
    num_input_points: 768
    queries_are_inputs: true
    num_supernodes: 192

datasets:
  train: {template: "${vars.flows}", split: train, input_frames: 2}
  valid: {template: "${vars.flows}", split: valid, input_frames: 2}
  valid_rollout: {template: "${vars.flows}", split: valid, input_frames: whole_trajectory}

model:
  kind: upt_model
  optim:
    kind: adamw
    lr: 4e-3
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
  latent: {kind: latent.transformer, dim: "${vars.dim}", depth: 1, attention_heads: 4}
  decoder: {kind: decoders.local_attention, dim: "${vars.dim}"}

trainer:
  objective: fields
  max_updates: ${vars.updates}
  effective_batch_size: 1
  neighbor_radius: 20
  max_neighbors: 4
  neighbor_selection: nearest
  input_reconstruction_weight: 1
  state_reconstruction_weight: 1
  loss_balancer: none # try {kind: upgrad}
  log_every_n_updates: 200
  callbacks:
    - {kind: gradient_conflict_callback, every_n_updates: 100}
    - {kind: loss_callback, dataset_key: valid, every_n_updates: "${vars.updates}"}
    - kind: rollout_scores_callback
      dataset_key: valid_rollout
      every_n_updates: ${vars.updates}
      rollout: {mode: latent}
