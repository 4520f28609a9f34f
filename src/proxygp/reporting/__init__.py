"""Run files, W&B, plots and the thesis's figures."""
