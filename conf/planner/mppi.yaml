name: mppi
horizon: 30
trajectories: 400     # per iteration
iterations: 3
noise_std: 0.5        # with the action box scaled to [-1, 1]
noise_range: 20.0     # half of the trajectories get fainter noise, by up to this factor
noise_color: 2.0      # the noise's power falls as 1/f to this exponent; 0 is white
temperature: 0.1      # as a share of the gap between the best and the median return
