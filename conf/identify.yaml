defaults:
  - /schema/identify@_here_
  - table
  - common
  - _self_

inputs: ???          # the columns that drive the plant, by name or by position from 0
outputs: ???         # those that it answers with, from the next row on
time: null           # a column, by which the sampling is checked and the log split at gaps
test: null           # another log to score on; null: the last part of this one
test_fraction: 0.25  # the size of that part
given: 50            # the readings that start each held-out simulation
prior: tuned         # or default: the proxy GP does not look for delays
seed: 0
