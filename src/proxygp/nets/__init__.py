"""Small networks that learn by minibatch, for the world, the value and the policy."""
