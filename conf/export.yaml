defaults:
  - /schema/export@_here_
  - common
  - _self_

run: null      # the directory of a training run, or
plant: null    # that of `proxygp identify`
targets: null  # a list of targets, whose range the policy must serve

# For a plant:
track: null    # the outputs that follow the target
reward: null   # module.function, in place of track
bounds: null   # of the inputs, as {heater:{low:0,high:100}}; by default their logged range
limits: null   # of the outputs, as {jacket:{high:90}}
