import numpy as np
from matplotlib.figure import Figure

from proxygp.estimators.evaluation import Effect
from proxygp.reporting.diagnostics import _class_effects
from proxygp.reporting.style import PALETTE
from proxygp.tables.columns import NumberColumn


def test_each_class_that_is_drawn_has_a_colour_of_its_own():
    """Of ten classes the rarest is left out, and the first and the last must not look alike."""
    counts, axis = np.array([5, 1, 5, 5, 5, 5, 5, 5, 5, 5]), Figure().subplots()
    effect = Effect(np.array([[0.0], [1.0]]), np.tile(counts / counts.sum(), (2, 1)), None)
    _class_effects(axis, NumberColumn("x"), effect, list("abcdefghij"))
    drawn = {line.get_label(): line.get_color() for line in axis.lines}
    assert drawn == dict(zip("acdefghij", PALETTE, strict=True))
