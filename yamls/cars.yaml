# A small UPT for the pressure on cars. Set global_dataset_paths.shapenet_car in static_config.yaml, or vars.root.
vars:
  root: none
  updates: 1500
  block: {dim: 64, num_attn_heads: 4}
  cars: {kind: shapenet_car, global_root: "${vars.root}"}
stage_name: cars

datasets:
  train: {template: "${vars.cars}", num_input_points_ratio: 0.15, num_query_points_ratio: 0.25}
  seen: {template: "${vars.cars}"} # the training cars, whole
  test: {template: "${vars.cars}", split: test}

model:
  kind: surrogate_model
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 3e-3}
  encoder: {kind: encoders.rans_perceiver, kwargs: "${vars.block}", num_output_tokens: 16, pos_cycles: 16}
  latent: {kind: latent.transformer_model, kwargs: "${vars.block}", depth: 1}
  decoder: {kind: decoders.rans_perceiver, kwargs: "${vars.block}", use_last_norm: true, pos_cycles: 16}

trainer:
  kind: field_trainer
  max_updates: ${vars.updates}
  effective_batch_size: 3
  log_every_n_updates: 300
  callbacks:
    - {kind: offline_loss_callback, dataset_key: seen, every_n_updates: "${vars.updates}"}
    - {kind: offline_loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - {kind: offline_error_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
