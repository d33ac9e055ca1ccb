# UPT on the cars' surface points and their signed distance. Choose vars.grid=32, 48 or 64.
vars:
  grid: 32
  block: {dim: 768, num_attn_heads: 12, init_weights: truncnormal}
template: ${yaml:paper/cars}
template.vars.per_dataset: {grid_resolution: "${vars.grid}", concat_pos_to_sdf: true}
name: cars upt sdf ${vars.grid}
model:
  optim: {lr: 5e-4, weight_decay: 0.05}
  grid_encoder:
    kind: encoders.rans_grid_convnext
    upsample_size: 64
    patch_size: 2
    kernel_size: 3
    depthwise: false
    dims: [192, 384, 768]
    depths: [2, 2, 2]
  mesh_encoder: {kind: encoders.rans_perceiver, kwargs: "${vars.block}", num_output_tokens: 1024, add_type_token: true}
  latent:
    kind: latent.transformer_model
    kwargs: ${vars.block}
    depth: 12
    drop_path_rate: 0.2
    drop_path_decay: false
  decoder: {kind: decoders.rans_perceiver, kwargs: "${vars.block}"}
trainer: {precision: bfloat16, backup_precision: float16}
