defaults:
  - /schema/suggest@_here_
  - table
  - common
  - _self_

goal: learn  # learn: improve the model; min or max: find the target's best value
count: 10    # the rows to pick
model: null  # a model.pt; min and max can take measured= instead
data: null   # the candidates; without them, min and max search the inputs' ranges
device: auto
threads: null

# For min and max.
measured: null  # the experiments so far
target: null    # its column to minimise or maximise
features: null  # its input columns; null: all the others
drop: null      # columns to leave out
space: null     # {heat: {low: 20, high: 90}, solvent: [water, ethanol]}, or a YAML file of that
limits: null    # on other measured columns: {cost: {high: 5}}, or a YAML file of that
seed: 0
