id: ???               # anything that gymnasium.make accepts, module:Name-v0 included
reward: learned       # or module.function of (state, action, next_state)
shaped_reward: false  # true: the reward differs from the environment's own on purpose
termination: null     # module.function of the next state, or learned; learned if the reward is
dynamics: null        # module.function of (state, action), for planner.dynamics=true
angles: []            # indices of the state that are angles, in radians
max_steps: null       # the episode length, in place of any that the environment registers
action_repeat: 1      # simulator steps for each decision
kwargs: {}            # passed to gymnasium.make
