# A small UPT for the pressure on cars. Set global_dataset_paths.shapenet_car in static_config.yaml, or vars.root.
vars:
  root: none
  updates: 1500
  block: {dim: 64, attention_heads: 4}
  cars: {kind: car_dataset, global_root: "${vars.root}"}
stage_name: cars

datasets:
  train: {template: "${vars.cars}", num_input_points_ratio: 0.15, num_query_points_ratio: 0.25}
  seen: {template: "${vars.cars}"} # the training cars, whole
  test: {template: "${vars.cars}", split: test}

model:
  kind: surrogate_model
  optim: {template: "${yaml:optim/small_run}", template.vars.lr: 3e-3}
  encoder: {kind: encoders.point_attention, kwargs: "${vars.block}", num_output_tokens: 16, position_cycles: 16}
  latent: {kind: latent.transformer, kwargs: "${vars.block}", depth: 1}
  decoder: {kind: decoders.cross_attention, kwargs: "${vars.block}", use_last_norm: true, position_cycles: 16}

trainer:
  objective: fields
  max_updates: ${vars.updates}
  effective_batch_size: 3
  log_every_n_updates: 300
  callbacks:
    - {kind: loss_callback, dataset_key: seen, every_n_updates: "${vars.updates}"}
    - {kind: loss_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
    - {kind: error_callback, dataset_key: test, every_n_updates: "${vars.updates}"}
