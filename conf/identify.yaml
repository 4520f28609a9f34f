defaults:
  - /schema/identify@_here_
  - prior: tuned  # or default: the proxy GP is not tuned to the log
  - plant_prior: ${prior}  # Hydra reads prior= as a choice in that group, and this keeps its name
  - table
  - common
  - _self_

inputs: ???          # the columns that drive the plant, by name or by position from 0
outputs: ???         # those that it answers with, from the next row on
disturbances: null   # those that drive it too, and that nobody controls
time: null           # a column, or those of the date and the clock; null: found in the file
test: null           # another log to score on; null: the last part of this one
test_fraction: 0.25  # the size of that part
given: 50            # the readings that start each held-out simulation
seed: 0
