"""A model: scaling, a prior, a likelihood and a posterior, each swappable alone."""
