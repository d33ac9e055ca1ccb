# An FNO on the cars' signed distance. The paper also has vars.grid=48 and 64, with vars.modes=24 (64 at lr 5e-4).
vars: {grid: 32, modes: 16}
template: ${yaml:paper/cars}
template.vars.per_dataset: {grid_resolution: "${vars.grid}"}
name: cars fno ${vars.grid}
model:
  latent: {kind: latent.fno_gino_model, dim: 64, modes: "${vars.modes}"}
  decoder: {kind: decoders.rans_interpolated}
