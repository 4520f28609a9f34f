"""Hydra configs that version 0.1 stored name the callback here."""

from proxygp.cli.launch.sweeps import SweepWatcher

__all__ = ["SweepWatcher"]
