"""The stationary unit against GPyTorch's kernels."""

import gpytorch
import pytest
import torch

import proxygp
from proxygp.errors import InputError

LENGTHS = torch.tensor([0.3, 1.0, 4.0], dtype=torch.float64)


def points(rows, seed=0):
    return torch.randn(rows, 3, generator=torch.Generator().manual_seed(seed)).double()


def cosine(smoothness):
    option = f", smoothness={smoothness}" if smoothness else ""
    return proxygp.architecture(f"cosine(weight_variance={(LENGTHS**-2).tolist()}{option})", 3)


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize("smoothness", [None, 0.5, 1.5, 2.5])
def test_equals_gpytorch(smoothness, offset):
    kernels = gpytorch.kernels
    theirs = (
        kernels.MaternKernel(smoothness, ard_num_dims=3)
        if smoothness
        else kernels.RBFKernel(ard_num_dims=3)
    ).double()
    theirs.lengthscale = LENGTHS
    a, b = points(30), torch.cat([points(30)[:5], points(9, seed=1)])
    ours = cosine(smoothness).kernel()(a + offset, b + offset).to_dense()
    torch.testing.assert_close(ours, theirs(a, b).to_dense(), atol=1e-6, rtol=0)


def test_a_far_point_does_not_disturb_the_others():
    kernel, x = cosine(0.5).kernel(), points(6)
    with_far = kernel(torch.cat([x, 1e30 * x[:1]]), x).to_dense()
    torch.testing.assert_close(with_far[:-1], kernel(x).to_dense())
    assert with_far[-1].eq(0).all()


def test_the_scales_of_matern_units_get_no_gradient():
    arch, matrices = cosine(1.5), []

    def draw(variance, rows, columns):
        matrices.append(torch.ones(rows, columns, dtype=torch.float64, requires_grad=True))
        return matrices[-1]

    arch.network(arch.fixed_values(), points(4).mT, 7, draw).sum().backward()
    assert [tuple(m.shape) for m in matrices] == [(7, 3), (7, 3), (1, 7)]
    assert [m.grad is None for m in matrices] == [False, True, False]


@pytest.mark.parametrize("option", ["smoothness=2", "smoothness=true", "bias_variance=1"])
def test_bad_options_are_refused(option):
    with pytest.raises(InputError, match=option.split("=")[0]):
        proxygp.architecture(f"cosine({option})", 1)
