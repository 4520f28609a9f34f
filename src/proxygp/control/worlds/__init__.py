"""Worlds, which an agent steps in place of its environment, and how they are learned."""
