"""A quick guess at the inputs that matter, from which tuning on a wide table can start.

With all inputs equally relevant, the many idle ones hide curvature in the few that matter, and
tuning settles on a nearly linear function and much noise.
"""

import numpy as np
import scipy

from proxygp.rows import Array

_DEGREE = 3
_MOST_TERMS = 20
_ROWS_PER_TERM = 10
_MOST_PAIRED_INPUTS = 2000


def relevant_inputs(x: Array, y: Array) -> list[int]:
    """By forward selection among each input's cubics, and the products of two inputs."""
    rows, inputs = x.shape
    ranks = scipy.stats.rankdata(x, axis=0) / rows  # which no outlier can dominate
    ranks -= ranks.mean(0)
    powers = ranks.T[..., None] ** np.arange(1, _DEGREE + 1)
    cubics, sizes, _ = np.linalg.svd(powers - powers.mean(1, keepdims=True), full_matrices=False)
    cubics *= sizes[:, None] > 1e-8  # an input with few values has fewer shapes
    paired = ranks[:, :_MOST_PAIRED_INPUTS]
    norms = np.maximum((paired**2).T @ paired**2, 1e-12)

    chosen: set[int] = set()
    design = np.ones((rows, 1))
    for _ in range(min(_MOST_TERMS, rows // _ROWS_PER_TERM)):
        residual = y - design @ np.linalg.lstsq(design, y)[0]
        if residual.std() <= 1e-10 * np.abs(y).max():
            break
        residual /= residual.std()
        singles = np.square(residual @ cubics).sum(-1)
        pairs = np.square((paired.T * residual) @ paired) / norms
        # How many terms of each kind would look this good by chance.
        single_luck = scipy.stats.chi2.logsf(singles.max(), _DEGREE) + np.log(inputs)
        pair_luck = scipy.stats.chi2.logsf(pairs.max(), 1) + np.log(pairs.size / 2)
        if min(single_luck, pair_luck) > np.log(0.1):
            break
        if single_luck <= pair_luck:
            columns = [int(singles.argmax())]
            term = cubics[columns[0]]
        else:
            columns = list(divmod(int(pairs.argmax()), len(pairs)))
            term = ranks[:, columns].prod(1)
        chosen.update(columns)
        design = np.column_stack([design, term])
    return sorted(chosen)
