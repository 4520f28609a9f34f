ard: true             # tuned: one weight variance per input
hyperpriors: true     # tuned: weak log-normal hyperpriors keep the variances on the data's scale
hyperprior_slack: 4   # tuned: how many times wider they are towards smoother functions
output_bias: true     # tuned: add a constant term to the kernel
retune: false         # scale the data and choose the prior again when the rows grow by a quarter
tune_noise: false     # default: keep the fixed variances, and tune the noise alone
noise_variance: 0.01  # default: the fixed noise
noise_floor: 1.0e-4   # the least tuned noise, as a share of the target's variance
rows: 600             # tuning sees a random subset of at most this many rows
folds: 5              # for cross-validation, and for bnn.calibrate
file: null            # an earlier prior.json to start from instead of tuning
