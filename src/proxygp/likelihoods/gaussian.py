"""Gaussian noise of one variance."""

from proxygp.likelihoods.base import Likelihood


class Gaussian(Likelihood):
    name = "gaussian"
    head_start = 2.0
