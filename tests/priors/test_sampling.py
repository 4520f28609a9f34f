import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

from proxygp import architecture
from proxygp.errors import InputError
from proxygp.priors import architecture as sampling
from proxygp.priors.architecture import Architecture

ARCH = architecture("erf(depth=2) * rbf + periodic", 1)
X = torch.linspace(-2, 2, 9, dtype=torch.float64)


def test_the_seed_alone_fixes_the_networks(device):
    state = torch.get_rng_state()
    draws = ARCH.sample(X, draws=3, width=20, seed=4)
    assert draws.shape == (3, len(X))
    torch.testing.assert_close(ARCH.sample(X[2:5].to(device), 3, 20, 4).cpu(), draws[:, 2:5])
    assert (ARCH.sample(X, 3, 20, seed=5) != draws).all()
    assert torch.equal(torch.get_rng_state(), state)


def test_blocks_of_points_meet_the_same_networks_and_chunks_of_draws_differ(monkeypatch):
    monkeypatch.setattr(sampling, "_CHUNK_UNITS", 40)
    whole = ARCH.sample(X, draws=5, width=20)
    monkeypatch.setattr(sampling, "_MOST_ACTIVATIONS", 80)
    torch.testing.assert_close(ARCH.sample(X, draws=5, width=20), whole)
    assert len(whole[:, 0].unique()) == 5


class LargestTensor(TorchFunctionMode):
    entries = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.entries = max(self.entries, result.numel())
        return result


@pytest.mark.parametrize(
    ("expression", "points", "draws"),
    [("relu", 20, 1000), ("rbf", 20_000, 1), ("erf(depth=3)", 2, 4)],
)
def test_no_tensor_grows_with_draws_or_points(expression, points, draws):
    with LargestTensor() as largest:
        architecture(expression, 1).sample(torch.zeros(points), draws, width=1000)
    assert 1000 <= largest.entries <= 1000**2


@pytest.mark.parametrize("x", [[0, 1, 2], np.arange(3.0)[:, None], pd.DataFrame({"t": [0, 1, 2]})])
def test_lists_arrays_and_frames_are_accepted(x):
    expected = ARCH.sample(torch.arange(3.0).double(), width=10)
    torch.testing.assert_close(ARCH.sample(x, width=10), expected)


def test_an_output_bias_adds_its_variance_to_networks_and_kernel():
    arch = Architecture("erf", 1, output_bias=True)
    values = arch.fixed_values() | {"output_bias_variance": torch.tensor([4.0]).double()}
    expected = architecture("erf", 1).kernel()(X).to_dense() + 4
    torch.testing.assert_close(arch.kernel(values=values)(X).to_dense(), expected)
    draws = arch.sample(X, 20_000, 4, values=values)
    torch.testing.assert_close(draws.mT.cov(), expected, atol=0.2, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"width": 2.5}, "width must be"),
        ({"width": 10**12}, "width must be"),
        ({"width": 10**6}, "the limit is 100,000,000"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 2**70}, "seed must be"),
        ({"x": [[1, 2]]}, r"shape \[rows, 1\]"),
        ({"x": [[1], [1, 2]]}, "array of numbers"),
        ({"x": ["one"]}, "array of numbers"),
        ({"x": [1j]}, "real"),
        ({"x": [np.nan]}, "NaN"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ARCH.sample(**{"x": X} | arguments)
