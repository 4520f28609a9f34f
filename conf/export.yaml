defaults:
  - /schema/export@_here_
  - common
  - _self_

run: ???       # the directory of a training run
targets: null  # a list of further targets, whose range the policy must serve
