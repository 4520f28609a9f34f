"""Architectures: one description of a prior, from which its kernel and its networks both come."""
