"""Builds the C++ kernels on first use."""
