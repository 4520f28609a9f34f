"""Chooses where to look at a network's prior, and draws functions there."""

from typing import Any

import torch
from torch import Tensor, nn

from proxygp.networks import data
from proxygp.priors.modules import TABLE, Form, ModuleArchitecture
from proxygp.reporting.prior_draws import draw_before_and_after
from proxygp.rows import sample_rows
from proxygp.storage import PathLike, user_path

DRAWS, _POINTS, _MOST_ROWS, _MOST_OUTPUTS = 6, 200, 300, 4


@torch.no_grad()
def draw_prior(
    tuned: dict[str, Tensor], logits: bool, net: nn.Module, X: Any, y: Any, path: PathLike
) -> None:
    """Along the column that matters most or, where rows are no table, over the rows themselves."""
    x, y = data.read(X, y)
    architecture = ModuleArchitecture(net, x[0].numel(), Form.of(x))
    outputs, runner = architecture.outputs, architecture.runner
    data.check_targets(y, outputs, logits)
    some = sample_rows(len(x), _MOST_ROWS, 0)
    x, y = (data.flat(part.cpu()[some]) for part in (x, y))

    if is_table := runner.form == TABLE:
        column = _most_telling(x, lambda rows: runner(tuned, rows))
        seen, label = x[:, column], data.column_names(X, x.shape[1])[column]
        places = torch.linspace(seen.min(), seen.max(), _POINTS).double()
        points = x.median(0).values.repeat(_POINTS, 1)
        points[:, column] = places
        label += ", with the other inputs at their medians" * (x.shape[1] > 1)
    else:
        order = y[:, 0].argsort(stable=True)
        points, y, label = x[order], y[order], "Rows, in order of their target"
        seen = places = torch.arange(len(x))

    untuned = architecture.drawn(architecture.fixed_values(), DRAWS, 0)
    draws = torch.stack([runner(parameters, points) for parameters in (untuned, tuned)])
    names = [f"y[:, {i}]" for i in range(outputs)] if outputs > 1 else ["y"]
    if logits:
        classes = range(1, 2) if outputs <= 2 else range(outputs)
        draws = draws.sigmoid() if outputs == 1 else draws.softmax(-1)[..., classes]
        y, names = (y == torch.tensor(classes)).double(), [f"P(class {i})" for i in classes]
    arrays = (part.numpy() for part in (places, draws, seen, y))
    draw_before_and_after(
        *arrays, label=label, names=names[:_MOST_OUTPUTS], path=user_path(path), joined=is_table
    )


def _most_telling(x: Tensor, functions: Any) -> int:
    """The column whose shuffling changes the draws most."""
    before, changes = functions(x), []
    for column in range(x.shape[1]):
        moved = x.clone()
        moved[:, column] = x[:, column].roll(len(x) // 2)
        changes.append((functions(moved) - before).square().mean())
    return int(torch.stack(changes).argmax())
