"""Values such as −9999, which instruments write where they have none."""

from collections.abc import Mapping

import numpy as np

from proxygp.tables.messages import located, quoted
from proxygp.tables.table import Table

# In units of the distance from the median within which most of a column's distinct values lie.
_FAR = 100
_FAR_IF_REPEATED = 8
_MANY_VALUES = 10  # with fewer, the levels of a design such as 1, 2, 50 would count


def marker_notes(table: Table, columns: Mapping[str, np.ndarray]) -> list[str]:
    """Names each far-off value, also where it is the least or greatest of a wider column."""
    far = {name: _far_values(values) for name, values in columns.items()}
    known = {value for values in far.values() for value in values if abs(value) > 1}
    notes = []
    for name, values in columns.items():
        present = values[~np.isnan(values)]
        ends = {present.min(), present.max()} if len(present) else set()
        for value in sorted(far[name] | (ends & known))[:3]:
            lines = [table.lines[row] for row in np.flatnonzero(values == value)]
            notes.append(
                f"Column {quoted(name)} is {value:g} on {located(table.unit, lines)}, far from its "
                f"other values. If that marks a gap, set 'read.missing=[{value:.15g}]'."
            )
    return notes


def _far_values(values: np.ndarray) -> set[float]:
    """Judged among distinct values, so that a marker cannot hide by being frequent."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return set()
    distances = np.abs(distinct - np.median(distinct))
    spread = np.quantile(distances, 0.8, method="lower")
    repeated = (counts > 1) & (len(distinct) >= _MANY_VALUES)
    far = distances > spread * np.where(repeated, _FAR_IF_REPEATED, _FAR)
    # A long tail has neighbours all along it, and a marker has none.
    order = distances.argsort()
    alone = np.empty_like(far)
    alone[order] = np.diff(distances[order], prepend=0) > 0.75 * distances[order]
    alone |= np.isin(-distinct, distinct[alone])  # 9999 beside −9999
    return set(distinct[far & alone].tolist())
