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
      neighbor_radius: 20
      max_neighbors: 6
      neighbor_selection: nearest
    published_upt: {num_supernodes: 256, neighbor_radius: 20, max_neighbors: 32}
    transolver: {}
    fno: ${vars.grid}
    unet: ${vars.grid}
    gino: {template: "${vars.grid}", neighbor_radius: 9}
  flows:
    template: ${select:${vars.model}:${vars.needs}}
    kind: flow_dataset
    version: openfoam_sample_with_walls
    split_sizes: [20, 0, 4]
    input_frames: ${select:${vars.model}:${vars.frames}}
    geometry: ${eval:'${vars.model}' != 'published_upt'}
    scales: {U: velocity, p: velocity**2}
  frames: {upt: 1, published_upt: 2, transolver: 1, fno: 1, unet: 1, gino: 1}

  thinned: {template: "${vars.flows}", num_input_points_ratio: [0.5, 1]}
  mirror: {reflect: [y]}
  ramp: {from_start: 0.3, ramp_updates: ["${eval:${vars.updates} // 4}", "${vars.updates}"]}
  in_latent:
    train: {template: "${vars.flows}", num_query_points: 384, augmentation: "${vars.mirror}"}
    unroll: {template: "${vars.ramp}", mode: latent, steps: 16}
    mode: latent
  muon: {template: "${yaml:optim/small_muon}", template.vars.lr: 8e-3}
  surrogate:
    kind: surrogate_model
    optim: ${vars.muon}
    conditioner: {kind: conditioners.parameters, dim: 16}
  interpolated:
    template: ${vars.surrogate}
    encoder: {kind: encoders.grid_interpolation, dim: 24}
    decoder: {kind: decoders.grid_interpolation, dim: 64}
  fno: {kind: latent.fno, dim: 24, modes: 8, depth: 2}

  models:
    upt:
      template: ${vars.in_latent}
      model:
        template: ${vars.surrogate}
        encoder:
          kind: encoders.supernode_pooling
          kwargs: {pooling_dim: 64, transformer_dim: 64, transformer_depth: 0, transformer_heads: 4}
          relative_positions: true
          position_cycles: 1
        latent: {kind: latent.local_transformer, dim: 64, depth: 2}
        decoder: {kind: decoders.local_attention, dim: 64}
    published_upt: # the paper's architecture and loss, at half a million weights
      train: {template: "${vars.thinned}", num_query_points: 1024, num_query_points_mode: arbitrary}
      unroll: none
      mode: autoregressive
      model:
        kind: upt_model
        optim: {template: "${yaml:optim/small_run}", template.vars.lr: 1e-3}
        conditioner: {kind: conditioners.timestep_and_velocity, dim: 24}
        encoder:
          kind: encoders.supernode_pooling
          kwargs: {pooling_dim: 32, transformer_dim: 32, transformer_depth: 2, transformer_heads: 2}
          cross_attention_dim: 48
          cross_attention_heads: 2
          num_latent_tokens: 64
        latent: {kind: latent.transformer, dim: 48, depth: 2, attention_heads: 2}
        decoder:
          kind: decoders.transformer_attention
          kwargs: {dim: 48, depth: 2, attention_heads: 2, cross_attention_dim: 32, cross_attention_heads: 2, use_last_norm: true}
    transolver: # it has no latent state, so each step runs on all points
      train: {template: "${vars.flows}", num_input_points: 1024, queries_are_inputs: true, augmentation: "${vars.mirror}"}
      unroll: {template: "${vars.ramp}", steps: 8}
      mode: autoregressive
      model:
        kind: transolver_model
        optim: ${vars.muon}
        kwargs: {dim: 64, depth: 4, attention_heads: 4, num_slices: 32, position_cycles: 4, residual_output: true}
    fno:
      template: ${vars.in_latent}
      model: {template: "${vars.interpolated}", latent: "${vars.fno}"}
    unet:
      template: ${vars.in_latent}
      model:
        template: ${vars.interpolated}
        template.encoder.dim: 16
        latent: {kind: latent.unet, dim: 16, depth: 3, warp: true}
    gino:
      template: ${vars.in_latent}
      model:
        template: ${vars.surrogate}
        encoder: {kind: encoders.gino, dim: 24, relative_positions: true, position_cycles: 4}
        latent: ${vars.fno}
        decoder: {kind: decoders.gino, hidden_dim: 32, relative_positions: true, position_cycles: 4}
  chosen: ${select:${vars.model}:${vars.models}}
name: ${vars.model}
stage_name: flow_models

datasets:
  train: ${vars.chosen.train}
  test: {template: "${vars.flows}", split: test}
  test_rollout: {template: "${vars.flows}", split: test, input_frames: whole_trajectory}

model: ${vars.chosen.model}

trainer:
  objective: fields
  max_updates: ${vars.updates}
  effective_batch_size: 2
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  unroll: ${vars.chosen.unroll}
  callbacks:
    - {kind: loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - kind: rollout_scores_callback
      dataset_key: test_rollout
      every_n_updates: ${vars.updates}
      rollout: {mode: "${vars.chosen.mode}"}
