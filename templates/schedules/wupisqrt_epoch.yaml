# Linear warm-up, then decay with the inverse square root of the update.
vars:
  end_epoch: ??? # the epoch at which the warm-up ends
schedule:
  - end_epoch: ${vars.end_epoch}
    schedule: {kind: linear_increasing_schedule, exclude_first: true, exclude_last: true}
  - schedule: {kind: inverse_sqrt_decreasing_schedule}
