# The conditioned U-Net on the paper's transient flows. Choose vars.size=8M, 17M or 68M.
vars:
  size: 8M
  sizes:
    8M: {condition: 128, points: 64, dim: 13, precision: float32}
    17M: {condition: 192, points: 96, dim: 21, precision: float32}
    68M: {condition: 192, points: 96, dim: 42, precision: bfloat16}
  chosen: ${select:${vars.size}:${vars.sizes}}
template: ${yaml:paper/flows}
template.vars.per_dataset: {grid_resolution: 64}
name: flows unet ${vars.size}
model:
  kind: cfd_baseline_model
  conditioner: {dim: "${vars.chosen.condition}"}
  encoder: {kind: encoders.cfd_interpolate, dim: "${vars.chosen.points}"}
  latent: {kind: latent.unet_pdearena_model, dim: "${vars.chosen.dim}"}
  decoder: {kind: decoders.cfd_interpolate, dim: "${vars.chosen.points}", clamp: 0}
trainer: {precision: "${vars.chosen.precision}", backup_precision: float16}
