# Model-based RL with the recommended settings.
defaults:
  - /schema/train@_here_
  - model
  - wandb: default
  - _self_
  - planner: icem
  - env: cartpole
  - experiment: null
  - ablation: null
  - common
  - override bnn: dynamics

episodes: 6           # in total, the random ones included
random_episodes: 1
stop_at_reward: null  # finish as soon as a planned episode earns this much
angle_features: true  # feed env.angles to the model as sine and cosine
animation: true       # write episode.gif
resume: null          # a run directory to continue, in place

prior:
  hyperprior_slack: 1  # planning extrapolates, which an overly smooth model does badly
  retune: true
  rows: 300
