# What all models share in the UPT paper's experiment on 10,000 transient flows.
vars:
  per_dataset: ??? # what the model needs of each dataset
  flows:
    template: ${vars.per_dataset}
    kind: cfd_dataset
    version: v3-10000sims
    norm: mean0std1q25
    clamp: 0
    clamp_mode: log
    max_num_timesteps: 100
  rollouts: {template: "${vars.flows}", num_input_timesteps: .inf, num_input_points: 16384, max_num_sequences: 32}
stage_name: flows
datasets:
  train:
    template: ${vars.flows}
    num_input_timesteps: 2
    num_input_points: [8192, 24576]
    num_query_points: 8192
    num_query_points_mode: arbitrary
  train_rollout: ${vars.rollouts}
  test_rollout: {template: "${vars.rollouts}", split: test}
model:
  optim:
    kind: adamw
    lr: 1e-4
    weight_decay: 1e-4
    schedule: {template: "${yaml:schedules/wupcos_epoch}", template.vars.end_epoch: 10}
  conditioner: {kind: conditioners.timestep_velocity_conditioner_pdearena}
trainer:
  objective: fields
  max_epochs: 100
  effective_batch_size: 1024
  max_batch_size: auto
  early_stopper: {kind: metric_early_stopper, every_n_epochs: 1, tolerance: 10, metric_key: loss/online/x_hat/E1}
  callbacks:
    - {kind: best_checkpoint_callback, every_n_epochs: 1, metric_key: loss/online/x_hat/E1}
    - {kind: checkpoint_callback, every_n_epochs: 10, save_optim: true}
    - {kind: offline_correlation_time_callback, every_n_epochs: 10, dataset_key: train_rollout}
    - {kind: offline_correlation_time_callback, every_n_epochs: 10, dataset_key: test_rollout}
