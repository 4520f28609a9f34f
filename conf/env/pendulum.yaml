id: Pendulum-v1
reward: proxygp.control.pendulum.reward
dynamics: proxygp.control.pendulum.dynamics
