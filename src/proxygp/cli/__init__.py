"""The commands: Hydra entry points and config schemas."""
