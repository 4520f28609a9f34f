id: proxygp/CartpoleSwingUp-v0
reward: proxygp.control.cartpole.reward
dynamics: proxygp.control.cartpole.dynamics
angles: [2]
