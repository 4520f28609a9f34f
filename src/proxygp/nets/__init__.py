"""Small networks that learn by minibatch, side by side: for worlds, values and policies."""
