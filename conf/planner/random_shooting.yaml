name: random_shooting
horizon: 60
trajectories: 1000
