# A small FNO, U-Net or GINO on the bundled flows, with the quickstart's split and scores: about a minute each.
vars:
  model: fno # or unet, gino
  epochs: 4
  shortcuts: {point_skip: true, residual_output: true}
  interpolated:
    encoder: {kind: encoders.cfd_interpolate, dim: 16, add_positions: true}
    decoder: {kind: decoders.cfd_interpolate, dim: 64, kwargs: "${vars.shortcuts}"}
  fno: {kind: latent.fno_cond_model, dim: 16, modes: 8, depth: 2}
  models:
    fno: {template: "${vars.interpolated}", latent: "${vars.fno}"}
    unet: {template: "${vars.interpolated}", latent: {kind: latent.unet_model, dim: 16, depth: 3}}
    gino:
      encoder: {kind: encoders.cfd_gino, dim: 16, relative_positions: true, pos_cycles: 4}
      latent: ${vars.fno}
      decoder:
        kind: decoders.cfd_gino
        hidden_dim: 32
        relative_positions: true
        pos_cycles: 4
        kwargs: ${vars.shortcuts}
  graphs: {fno: {}, unet: {}, gino: {radius_graph_r: 9}}
  flows: {kind: cfd_dataset, version: openfoam_sample, split_sizes: [20, 0, 4], grid_resolution: [32, 48]}
name: ${vars.model}
stage_name: flow_baselines

datasets:
  train: {template: "${vars.flows}", num_input_timesteps: 2, num_query_points: 512}
  test: {template: "${vars.flows}", split: test, num_input_timesteps: 2}
  test_rollout: {template: "${vars.flows}", split: test, num_input_timesteps: .inf}

model:
  template: ${select:${vars.model}:${vars.models}}
  kind: surrogate_model
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 3e-3}

trainer:
  template: ${select:${vars.model}:${vars.graphs}}
  kind: field_trainer
  max_epochs: ${vars.epochs}
  effective_batch_size: 2
  callbacks:
    - {kind: offline_loss_callback, dataset_key: test, every_n_epochs: "${vars.epochs}"}
    - {kind: offline_correlation_time_callback, dataset_key: test_rollout, every_n_epochs: "${vars.epochs}"}
