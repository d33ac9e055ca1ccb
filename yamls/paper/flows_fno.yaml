# The conditioned FNO on the paper's transient flows. Choose vars.size=8M, 17M or 68M.
vars:
  size: 8M
  sizes:
    8M: {condition: 128, points: 64, dim: 40, modes: 10, precision: float32}
    17M: {condition: 192, points: 96, dim: 50, modes: 12, precision: float32}
    68M: {condition: 384, points: 192, dim: 76, modes: 16, precision: bfloat16}
  chosen: ${select:${vars.size}:${vars.sizes}}
template: ${yaml:paper/flows}
template.vars.per_dataset: {grid_resolution: 64}
name: flows fno ${vars.size}
model:
  kind: cfd_baseline_model
  conditioner: {dim: "${vars.chosen.condition}"}
  encoder: {kind: encoders.cfd_interpolate, dim: "${vars.chosen.points}"}
  latent: {kind: latent.fno_cond_model, dim: "${vars.chosen.dim}", modes: "${vars.chosen.modes}"}
  decoder: {kind: decoders.cfd_interpolate, dim: "${vars.chosen.points}", clamp: 0}
trainer: {precision: "${vars.chosen.precision}", backup_precision: float16}
