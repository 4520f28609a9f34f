defaults:
  - /schema/fit@_here_
  - model
  - table
  - common
  - _self_

target: ???         # a column or a list of them, by name or by position from 0
features: null      # null: all other columns
drop: null          # columns to leave out
test_fraction: 0.2  # the share of rows held out for metrics.json
split: auto         # which rows: auto, random, time or groups
groups: null        # a column; rows that share its value are never split up
