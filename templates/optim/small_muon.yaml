# Muon for runs of minutes: lr as it is, a short warm-up, then a straight line to zero.
vars:
  lr: ???
kind: muon
lr: ${vars.lr}
lr_scaler: {kind: constant_lr_scaler}
weight_decay: 0.1
clip_grad_norm: 0.3 # gradients through a long unroll have outliers
schedule:
  - {schedule: {kind: linear_increasing_schedule, exclude_first: true, exclude_last: true}, end_percent: 0.03}
  - {schedule: {kind: linear_decreasing_schedule, exclude_last: true}}
