"""The kernel in a GP that a user wrote."""

import copy
import pickle

import gpytorch
import pytest
import torch

import proxygp
from proxygp.errors import InputError

EXPRESSION = "relu + erf * periodic(period=2)"


class UsersGP(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        likelihood = gpytorch.likelihoods.GaussianLikelihood(batch_shape=kernel.batch_shape)
        super().__init__(x, y, likelihood)
        self.mean, self.kernel = gpytorch.means.ZeroMean(), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def new_kernel(batch_shape=()):
    return proxygp.architecture(EXPRESSION, 1).kernel(batch_shape)


def truth(x):
    return x / 2 + (torch.pi * x).sin()


def train(model, steps):
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    losses = []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = -likelihood(model(*model.train_inputs), model.train_targets).sum()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_adam_trains_it_inside_an_exact_gp(dtype, device):
    x = torch.linspace(-3, 3, 40, dtype=dtype, device=device)
    model = UsersGP(x, truth(x), new_kernel()).to(x)
    losses = train(model, 50)
    assert losses[-1] < losses[0] - 1
    assert model.kernel.log_change.ne(0).all()
    between = x[:-1] + 0.07
    posterior = model.eval()(between)
    torch.testing.assert_close(posterior.mean, truth(between), atol=0.05, rtol=0)
    assert posterior.variance.max() < 0.02


def test_a_batched_gp_predicts_as_separate_ones_do():
    x = torch.linspace(-3, 3, 20, dtype=torch.float64)[:, None]
    y, new = torch.stack([truth(x[:, 0]), x[:, 0].cos()]), x[:2] + 0.1
    batched = UsersGP(x, y, new_kernel([2])).double()
    train(batched, 3)
    together = batched.eval()(new)
    for i in range(2):
        single = UsersGP(x, y[i], new_kernel()).double()
        train(single, 3)
        alone = single.eval()(new)
        torch.testing.assert_close(together.mean[i], alone.mean)
        torch.testing.assert_close(together.variance[i], alone.variance)


def through_state_dict(kernel):
    fresh = proxygp.architecture("relu + erf * periodic(period=7)", 1).kernel()
    fresh.load_state_dict(kernel.state_dict())
    return fresh


def through_pickle(kernel):
    return pickle.loads(pickle.dumps(kernel))


@pytest.mark.parametrize("clone", [copy.deepcopy, through_pickle, through_state_dict])
def test_a_copy_is_equal_and_independent(clone):
    kernel, x = new_kernel(), torch.linspace(-1, 1, 5)
    kernel.log_change.data += 0.3
    expected = kernel(x).to_dense()
    twin = clone(kernel)
    kernel.log_change.data += 1
    torch.testing.assert_close(twin(x).to_dense(), expected)


def test_it_combines_with_gpytorch_kernels():
    ours, theirs, x = new_kernel(), gpytorch.kernels.MaternKernel(), torch.linspace(-1, 1, 5)
    combined = gpytorch.kernels.ScaleKernel(ours) * theirs + ours
    a, b = ours(x).to_dense(), theirs(x).to_dense()
    expected = torch.nn.functional.softplus(torch.zeros(())) * a * b + a
    torch.testing.assert_close(combined(x).to_dense(), expected)
    torch.testing.assert_close(combined(x, diag=True), expected.diagonal())


def test_indexing_a_batch_gives_that_member():
    batch, x = new_kernel([3]), torch.linspace(-1, 1, 4)
    batch.log_change.data += torch.arange(3.0)[:, None] / 5
    torch.testing.assert_close(batch[2](x).to_dense(), batch(x).to_dense()[2])
    torch.testing.assert_close(batch(x)[2].to_dense(), batch(x).to_dense()[2])


def test_the_wrong_number_of_inputs_is_refused():
    with pytest.raises(InputError, match="input_dim=3"):
        new_kernel()(torch.zeros(4, 3)).to_dense()


@pytest.mark.parametrize("batch", [(), (2,)])
def test_active_dims_picks_columns_of_a_wider_array(batch):
    arch, x = proxygp.architecture("erf(weight_variance=[1, 5])", 2), torch.rand(5, 4).double()
    picked, plain = arch.kernel(batch, active_dims=[3, 1]), arch.kernel(batch)
    torch.testing.assert_close(picked(x).to_dense(), plain(x[:, [3, 1]]).to_dense())
    torch.testing.assert_close(picked(x, diag=True), plain(x[:, [3, 1]], diag=True))
    with pytest.raises(InputError, match="input_dim=3"):
        arch.kernel(active_dims=[0, 1, 2])


@pytest.mark.parametrize("expression", ["relu", "leaky_relu(depth=2)", "tanh"])
@pytest.mark.parametrize("same", [False, True], ids=["other points", "the same points"])
def test_second_derivatives_match_finite_differences(expression, same):
    arch, generator = proxygp.architecture(expression, 2), torch.Generator().manual_seed(0)
    a, b = (torch.randn(3, 2, generator=generator).double().requires_grad_() for _ in "ab")

    def matrix(a, b):
        return arch.covariance(arch.fixed_values(), a, a if same else b)

    assert torch.autograd.gradgradcheck(matrix, (a, b), fast_mode=True)
