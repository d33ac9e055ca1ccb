# UPT on the cars' surface points alone.
vars:
  block: {dim: 1024, num_attn_heads: 16}
template: ${yaml:paper/cars}
template.vars.per_dataset: {}
name: cars upt
datasets:
  train: {num_input_points_ratio: [0.8, 1.0]}
model:
  optim: {lr: 5e-4, weight_decay: 5.0}
  encoder: {kind: encoders.rans_perceiver, kwargs: "${vars.block}", num_output_tokens: 64}
  latent:
    kind: latent.transformer_model
    kwargs: ${vars.block}
    depth: 12
    drop_path_rate: 0.3
    drop_path_decay: false
    init_weights: truncnormal
  decoder: {kind: decoders.rans_perceiver, kwargs: "${vars.block}", init_weights: truncnormal, use_last_norm: true}
trainer: {precision: bfloat16, backup_precision: float16}
