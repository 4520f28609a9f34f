defaults:
  - /schema/dashboard@_here_
  - common
  - _self_

name: proxygp  # the workspace's name

wandb:
  project: proxygp
  entity: null  # null: your account's default
