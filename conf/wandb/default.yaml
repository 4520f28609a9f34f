mode: auto  # online if logged in, else offline; or online, offline, disabled
project: ${oc.env:WANDB_PROJECT,proxygp}
entity: null
group: null  # null: the sweep, and the swept settings other than the seed
tags: []
