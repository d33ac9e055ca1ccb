# The Helmholtz problem of Wang, Teng and Perdikaris (arXiv:2001.04536), solved from its equation alone.
# For fixed weights, add trainer.loss_balancer=none. docs/balancing.md has the errors of both.
stage_name: helmholtz

vars:
  updates: 4000
  solution: sin(pi * x) * sin(4 * pi * y)
  box: {kind: formula_dataset, bounds: [[-1, 1], [-1, 1]], fields: {u: "${vars.solution}"}}

datasets:
  train: {template: "${vars.box}", num_points: 256, num_boundary_points: 64}
  test: {template: "${vars.box}", num_points: 10000, num_samples: 1}

model:
  kind: mlp_model
  dim: 50
  depth: 3
  optim: {kind: adam, lr: 1e-3, lr_scaler: {kind: constant_lr_scaler}}

trainer:
  objective: fields
  max_updates: ${vars.updates}
  effective_batch_size: 1
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  terms:
    equation: {kind: residual, formula: "laplacian(u) + u - (1 - 17 * pi**2) * ${vars.solution}"}
    boundary: {kind: boundary_value, where: {boundary: 1}, field: u, value: 0}
  loss_weights: {x_hat: 0} # the solution only scores the run
  loss_balancer: {kind: max_mean, reference: equation}
  callbacks:
    - {kind: error_callback, dataset_key: test, every_n_updates: "${eval:max(${vars.updates} // 4, 1)}"}
