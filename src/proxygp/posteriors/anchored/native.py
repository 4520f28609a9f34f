"""The name under which the control loop asks for the fast path."""

from proxygp.posteriors.networks.compiled import can_compile as has_fast_path

__all__ = ["has_fast_path"]
