# GINO on the cars' surface points and their signed distance. Choose vars.grid=32, 48 or 64.
vars: {grid: 32}
template: ${yaml:paper/cars}
template.vars.per_dataset: {grid_resolution: "${vars.grid}"}
name: cars gino ${vars.grid}
model:
  encoder: {kind: encoders.rans_gino_sdf, dim: 384}
  latent: {kind: latent.fno_gino_model, dim: 64, modes: "${eval:${vars.grid} // 2}"}
  decoder: {kind: decoders.rans_gino, dim: 384}
trainer: {radius_graph_r: 10}
