# Model-based RL with the recommended settings.
defaults:
  - /schema/train@_here_
  - model
  - wandb: default
  - _self_
  - world: auto
  - planner: auto
  - env: cartpole
  - experiment: null
  # An experiment's own settings for one planner, and for one environment.
  - optional pairing@planner: ${experiment}_${planner}
  - optional pairing: ${experiment}_${env}
  - ablation: null
  - benchmark: null
  - common
  - override bnn: dynamics

# The defaults of the other keys are in src/proxygp/control/settings.py.
animation: true         # write episode.gif
resume: null            # a run directory to continue, in place

planner:
  paths: 3              # posterior paths that score each plan
  propagation: sampled  # or mean: plan on the posterior's mean alone
  dynamics: learned     # or true, where the environment offers batched dynamics
  _target_: null        # module.Class of your own planner

prior:
  hyperprior_slack: 2  # wider ones favour nearly linear units, which narrow networks fit badly
  noise_floor: 1e-5
  retune: true
  rows: 300
