"""A tuned prior for a user's own network, to be used with any inference."""
