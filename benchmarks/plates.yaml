# Our models and PhysicsNeMo's on the plates, with one dataset, loss and batch. Each pair has about equally many weights.
vars:
  model: slice
  path: ???
  updates: 100000
  lr: 1e-2
  # The first pair is trained at 256 points of a plate. The slice model forms its slices from 64 others, as `init` has it.
  shown: {slice: {num_input_points: 64}, their_transolver: {}, graph: {}, their_meshgraphnet: {}}
  drawn:
    slice: {template: "${vars.data}", num_query_points: 256}
    their_transolver: {template: "${vars.data}", num_input_points: 256, queries_are_inputs: true}
    graph: ${vars.data}
    their_meshgraphnet: ${vars.data}
  data:
    template: ${select:${vars.model}:${vars.shown}}
    kind: simulation_dataset
    path: ${vars.path}
    layout: {types: {bc_type: category, material_id: category}}
    fields: [displacement, stress, von_mises]
    input_fields: [bc_type, material_id]
    geometry: true
    scales: {displacement: load, stress: load, von_mises: "abs(load)"}
    split_sizes: [120, 0, 30]
  models:
    slice: {kind: slice_model, dim: 48, depth: 3, num_slices: 8, parameters: []}
    their_transolver: {kind: benchmarks.physicsnemo_models.TheirTransolver, dim: 64, depth: 4, attention_heads: 4, num_slices: 8}
    graph: {kind: graph_model, parameters: []}
    their_meshgraphnet: {kind: benchmarks.physicsnemo_models.TheirMeshGraphNet, dim: 32, depth: 10}
stage_name: plates

datasets:
  train: ${select:${vars.model}:${vars.drawn}}
  test: {template: "${vars.data}", split: test}

model:
  template: ${select:${vars.model}:${vars.models}}
  optim: {template: "${yaml:optim/small_muon}", template.vars.lr: "${vars.lr}"}

trainer:
  objective: fields
  loss_function: {kind: relative_l2}
  max_updates: ${vars.updates}
  effective_batch_size: 4
  log_every_n_updates: ${eval:max(${vars.updates} // 10, 1)}
  callbacks:
    - {kind: loss_callback, dataset_key: test, batch_size: 1, every_n_updates: "${vars.updates}"}
