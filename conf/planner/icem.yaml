name: icem
horizon: 30
trajectories: 64      # plans per iteration
iterations: 3
noise_std: 0.5        # with the action box scaled to [-1, 1]
noise_range: 20.0     # half of the trajectories get fainter noise, by up to this factor
noise_color: 2.0      # the noise's power falls as 1/f to this exponent; 0 is white
elite_fraction: 0.1   # the share of trajectories that the next iteration is fitted to
kept_fraction: 0.3    # the share of elites that are tried again
momentum: 0.1         # the weight of the previous iteration's mean and spread
