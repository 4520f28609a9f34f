"""Hydra configs, installed as `proxygp.conf`."""
