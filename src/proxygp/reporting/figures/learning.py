"""Figure 3.10: learning with a tuned prior and with the default one."""

import pandas as pd
from matplotlib.figure import Figure

from proxygp.reporting.comparison import Comparison
from proxygp.reporting.curves import draw_means

_NAMES = {"tuned": "Prior tuned through the proxy GP", "default": "Default prior"}
_CEILING = "The same planner on the true dynamics"


def draw(comparison: Comparison) -> tuple[Figure, pd.DataFrame]:
    """The picture, and every run's rewards."""
    kinds = {}
    for label in comparison.groups:
        config = comparison.config(label)
        learned = config["planner"]["dynamics"] == "learned"
        kinds[label] = config["prior"]["name"] if learned else "true_dynamics"
    names = {label: _NAMES.get(kind, _CEILING) for label, kind in kinds.items()}
    rewards = comparison.rewards.drop(columns="status")
    return draw_means(comparison, names), rewards.assign(group=rewards.group.map(kinds))
