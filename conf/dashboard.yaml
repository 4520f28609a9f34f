defaults:
  - /schema/dashboard@_here_
  - common
  - _self_

name: proxygp  # the workspace's name

wandb:
  project: ${oc.env:WANDB_PROJECT,proxygp}
  entity: null  # null: your account's default
