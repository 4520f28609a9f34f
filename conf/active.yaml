defaults:
  - fit
  - /schema/active@_here_
  - wandb: default
  - _self_

goal: learn  # learn: lower the held-out error; min or max: find the best rows
initial: 30  # random rows labelled before the first round
count: 10    # rows labelled in each round
rounds: 15

prior:
  retune: true
