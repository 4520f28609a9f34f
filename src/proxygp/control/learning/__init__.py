"""The value and the policy, and the small networks that learn by minibatch."""
