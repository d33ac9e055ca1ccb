# The models of docs/comparison.md, on the bundled flows. All but published_upt share one way of training.
vars:
  model: upt # or published_upt, transolver, fno, unet, gino
  updates: 1000

  # What each model needs of every dataset.
  grid: {grid_resolution: [32, 48]}
  needs:
    upt:
      num_supernodes: 256
      supernode_selection: spread
      radius_graph_r: 20
      radius_graph_max_num_neighbors: 6
      radius_graph_selection: nearest
    published_upt: {num_supernodes: 256, radius_graph_r: 20, radius_graph_max_num_neighbors: 32}
    transolver: {}
    fno: ${vars.grid}
    unet: ${vars.grid}
    gino: {template: "${vars.grid}", radius_graph_r: 9}
  flows:
    template: ${select:${vars.model}:${vars.needs}}
    kind: cfd_dataset
    version: openfoam_sample
    split_sizes: [20, 0, 4]
    num_input_timesteps: ${select:${vars.model}:${vars.frames}}
  frames: {upt: 1, published_upt: 2, transolver: 1, fno: 1, unet: 1, gino: 1}

  thinned: {template: "${vars.flows}", num_input_points_ratio: [0.5, 1]}
  mirror: {reflect: [y]}
  ramp: {from_start: 0.3, ramp_updates: ["${eval:${vars.updates} // 4}", "${vars.updates}"]}
  in_latent:
    train: {template: "${vars.thinned}", num_query_points: 384, augmentation: "${vars.mirror}"}
    unroll: {template: "${vars.ramp}", mode: latent, steps: 32}
    mode: latent
  muon: {template: "${yaml:optim/small_muon}", template.vars.lr: 4e-3}
  surrogate:
    kind: surrogate_model
    optim: ${vars.muon}
    conditioner: {kind: conditioners.parameter_conditioner, dim: 16}
  shortcuts: {point_skip: true, residual_output: true}
  interpolated:
    template: ${vars.surrogate}
    encoder: {kind: encoders.cfd_interpolate, dim: 24, add_positions: true}
    decoder: {kind: decoders.cfd_interpolate, dim: 64, kwargs: "${vars.shortcuts}"}
  fno: {kind: latent.fno_cond_model, dim: 24, modes: 8, depth: 2}

  models:
    upt:
      template: ${vars.in_latent}
      model:
        template: ${vars.surrogate}
        encoder:
          kind: encoders.cfd_pool_transformer_perceiver
          kwargs: {gnn_dim: 64, enc_dim: 64, enc_depth: 0, enc_num_attn_heads: 4}
          relative_positions: true
          pos_cycles: 1
        latent: {kind: latent.local_transformer_model, dim: 64, depth: 2}
        decoder: {kind: decoders.local_attention, dim: 64, kwargs: "${vars.shortcuts}"}
    published_upt: # the paper's architecture and loss, at half a million weights
      train: {template: "${vars.thinned}", num_query_points: 1024, num_query_points_mode: arbitrary}
      unroll: none
      mode: image
      model:
        kind: cfd_simformer_model
        optim: {template: "${yaml:optim/small_run}", template.vars.lr: 1e-3}
        conditioner: {kind: conditioners.timestep_velocity_conditioner_pdearena, dim: 24}
        encoder:
          kind: encoders.cfd_pool_transformer_perceiver
          kwargs: {gnn_dim: 32, enc_dim: 32, enc_depth: 2, enc_num_attn_heads: 2}
          perc_dim: 48
          perc_num_attn_heads: 2
          num_latent_tokens: 64
        latent: {kind: latent.transformer_model, dim: 48, depth: 2, num_attn_heads: 2}
        decoder:
          kind: decoders.cfd_transformer_perceiver
          kwargs: {dim: 48, depth: 2, num_attn_heads: 2, perc_dim: 32, perc_num_attn_heads: 2, use_last_norm: true}
    transolver: # it has no latent state, so each step runs on all points
      train: {template: "${vars.flows}", num_input_points: 1024, couple_query_with_input: true, augmentation: "${vars.mirror}"}
      unroll: {template: "${vars.ramp}", steps: 8}
      mode: image
      model:
        kind: transolver_model
        optim: ${vars.muon}
        kwargs: {dim: 64, depth: 4, num_attn_heads: 4, num_slices: 32, pos_cycles: 4, residual_output: true}
    fno:
      template: ${vars.in_latent}
      model: {template: "${vars.interpolated}", latent: "${vars.fno}"}
    unet:
      template: ${vars.in_latent}
      model: {template: "${vars.interpolated}", latent: {kind: latent.unet_model, dim: 24, depth: 3}}
    gino:
      template: ${vars.in_latent}
      model:
        template: ${vars.surrogate}
        encoder: {kind: encoders.cfd_gino, dim: 24, relative_positions: true, pos_cycles: 4}
        latent: ${vars.fno}
        decoder: {kind: decoders.cfd_gino, hidden_dim: 32, relative_positions: true, pos_cycles: 4, kwargs: "${vars.shortcuts}"}
  chosen: ${select:${vars.model}:${vars.models}}
name: ${vars.model}
stage_name: flow_models

datasets:
  train: ${vars.chosen.train}
  test: {template: "${vars.flows}", split: test}
  test_rollout: {template: "${vars.flows}", split: test, num_input_timesteps: .inf}

model: ${vars.chosen.model}

trainer:
  kind: field_trainer
  max_updates: ${vars.updates}
  effective_batch_size: 2
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  unroll: ${vars.chosen.unroll}
  callbacks:
    - {kind: offline_loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: offline_correlation_time_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout_kwargs: {mode: "${vars.chosen.mode}"}
