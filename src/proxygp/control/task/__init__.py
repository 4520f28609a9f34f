"""What an agent is told: the spaces, and the user's functions."""
