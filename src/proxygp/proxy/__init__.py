"""The proxy Gaussian process, and its tuning by marginal likelihood."""
