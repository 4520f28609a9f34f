# Model-based RL with the recommended settings.
defaults:
  - /schema/train@_here_
  - model
  - wandb: default
  - _self_
  - planner: icem
  - env: cartpole
  - experiment: null
  # An experiment's own settings for one planner, and for one environment.
  - optional pairing@planner: ${experiment}_${planner}
  - optional pairing: ${experiment}_${env}
  - ablation: null
  - common
  - override bnn: dynamics

episodes: 6             # in total, the random ones included
max_timesteps: null     # or stop after this many steps, within an episode if need be
stop_at_reward: null    # or as soon as a planned episode earns this much
random_episodes: 0
random_steps: 10        # before the first plan, when there are no random episodes
learn_every: 5          # steps between updates of the model; null is once an episode
explore: 1.0            # the weight of information in a plan's value; 0 is greedy
calibrate_online: true  # size the uncertainty by the latest errors
angle_features: true    # feed env.angles to the model as sine and cosine
data: null              # a transitions.csv to start from
evaluate_every: null    # steps between evaluations, which are never learned from
evaluation_episodes: 5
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
