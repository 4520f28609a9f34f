"""The proxy Gaussian process, and its tuning by marginal likelihood."""

from proxygp.proxy import module_tuning  # noqa: F401 (registers how a module is tuned)
