width: 50         # hidden units per layer
members: 5        # networks per output
max_steps: 1000   # training stops after this many L-BFGS steps,
tolerance: 0.003  # or when 50 steps lower the loss by less than this fraction
calibrate: true   # scale the intervals to fit held-out residuals
compiled: true    # use the C++ fast path where the architecture has one
