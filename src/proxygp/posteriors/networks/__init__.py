"""What the posteriors that are made of networks share."""

from proxygp.posteriors.networks.batch import Networks
from proxygp.posteriors.networks.paths import NetworkPaths

__all__ = ["NetworkPaths", "Networks"]
