# A small UPT with both reconstruction losses, which latent rollouts need. It is what docs/balancing.md measures.
name: three terms
stage_name: three_terms

vars:
  dim: 32
  updates: 2000
  flows:
    kind: cfd_dataset
    version: openfoam_sample
    split_sizes: [17, 3, 4]
    num_input_points: 768
    couple_query_with_input: true
    num_supernodes: 192

datasets:
  train: {template: "${vars.flows}", split: train, num_input_timesteps: 2}
  valid: {template: "${vars.flows}", split: valid, num_input_timesteps: 2}
  valid_rollout: {template: "${vars.flows}", split: valid, num_input_timesteps: .inf}

model:
  kind: cfd_simformer_model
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
    kind: encoders.cfd_pool_transformer_perceiver
    gnn_dim: ${vars.dim}
    enc_dim: ${vars.dim}
    enc_depth: 0
    enc_num_attn_heads: 4
    relative_positions: true
    pos_cycles: 4
  latent: {kind: latent.transformer_model, dim: "${vars.dim}", depth: 1, num_attn_heads: 4}
  decoder: {kind: decoders.local_attention, dim: "${vars.dim}"}

trainer:
  kind: cfd_simformer_trainer
  max_updates: ${vars.updates}
  effective_batch_size: 1
  radius_graph_r: 20
  radius_graph_max_num_neighbors: 4
  radius_graph_selection: nearest
  reconstruct_prev_x_weight: 1
  reconstruct_dynamics_weight: 1
  loss_balancer: none # try {kind: upgrad}
  log_every_n_updates: 200
  callbacks:
    - {kind: gradient_conflict_callback, every_n_updates: 100}
    - {kind: offline_loss_callback, dataset_key: valid, every_n_updates: "${vars.updates}"}
    - kind: offline_correlation_time_callback
      dataset_key: valid_rollout
      every_n_updates: ${vars.updates}
      rollout_kwargs: {mode: latent}
