"""What the posteriors that are made of networks share."""

from proxygp.posteriors.ensembles.batch import Networks
from proxygp.posteriors.ensembles.paths import NetworkPaths

__all__ = ["NetworkPaths", "Networks"]
