# Linear warm-up, then half a cosine down to end_value, which is absolute.
vars:
  end_percent: ??? # the share of the run that is warm-up, from 0 to 1
  end_value: 1e-6
schedule:
  - end_percent: ${vars.end_percent}
    schedule: {kind: linear_increasing_schedule, exclude_first: true, exclude_last: true}
  - schedule: {kind: cosine_decreasing_schedule, exclude_last: true, end_value: "${vars.end_value}"}
