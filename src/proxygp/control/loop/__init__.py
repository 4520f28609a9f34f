"""Episodes in the real environment."""
