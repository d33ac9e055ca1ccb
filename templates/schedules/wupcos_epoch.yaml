# Linear warm-up, then half a cosine down to end_value, which is absolute.
vars:
  end_epoch: ??? # the epoch at which the warm-up ends
  end_value: 1e-6
schedule:
  - end_epoch: ${vars.end_epoch}
    schedule: {kind: linear_increasing_schedule, exclude_first: true, exclude_last: true}
  - schedule: {kind: cosine_decreasing_schedule, exclude_last: true, end_value: "${vars.end_value}"}
