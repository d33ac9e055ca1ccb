# AdamW for runs of minutes: lr as it is, a short warm-up, then a cosine.
vars:
  lr: ???
  weight_decay: 0.05
kind: adamw
lr: ${vars.lr}
lr_scaler: {kind: constant_lr_scaler}
weight_decay: ${vars.weight_decay}
clip_grad_norm: 1.0
schedule:
  template: ${yaml:schedules/wupcos_percent}
  template.vars.end_percent: 0.05
