# iCEM; guided by the policy once there is a value. A key that is set holds for both.
name: auto
horizon: null
trajectories: null
iterations: null
noise_std: null
noise_range: null
noise_color: null
elite_fraction: null
kept_fraction: null
momentum: null
