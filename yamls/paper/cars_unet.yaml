# A U-Net on the cars' signed distance. Choose vars.grid=32, 48 or 64.
vars: {grid: 32}
template: ${yaml:paper/cars}
template.vars.per_dataset: {grid_resolution: "${vars.grid}", concat_pos_to_sdf: true}
name: cars unet ${vars.grid}
model:
  latent: {kind: latent.unet_gino_model, dim: 64, depth: 4}
  decoder: {kind: decoders.rans_interpolated}
trainer: {precision: float16}
