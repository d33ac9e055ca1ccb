# What all models share in the UPT paper's experiment on ShapeNet-Car.
vars:
  per_dataset: ??? # what the model needs of each dataset
stage_name: cars
datasets:
  train: {template: "${vars.per_dataset}", kind: shapenet_car, split: train}
  test: {template: "${vars.per_dataset}", kind: shapenet_car, split: test}
model:
  kind: surrogate_model
  optim:
    kind: adamw
    lr: 1e-3
    weight_decay: 1e-4
    schedule: {template: "${yaml:schedules/wupcos_epoch}", template.vars.end_epoch: 50}
trainer:
  objective: fields
  max_epochs: 1000
  effective_batch_size: 32
  max_batch_size: auto
  callbacks:
    - {kind: offline_loss_callback, every_n_epochs: 1, dataset_key: test}
    - {kind: error_callback, every_n_epochs: 100, dataset_key: test}
    - {kind: best_checkpoint_callback, every_n_epochs: 1, metric_key: loss/test/total}
