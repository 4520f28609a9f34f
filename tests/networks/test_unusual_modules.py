import copy
import pickle
import threading
from collections import OrderedDict

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils import checkpoint as checkpoints
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import proxygp
from proxygp.errors import InputError
from proxygp.priors.modules import ModuleArchitecture

QUICK = {"max_steps": 50, "members": 3, "calibrate": False, "tune_rows": 40}
X = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
Y = torch.sin(2 * X[:, 0]) + 0.1 * X[:, 1].sign()


class Net(nn.Module):
    """`run(net, x)` gives the last hidden layer."""

    def __init__(self, run=None, inputs=3, **attributes):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh())
        self.head, self.run = nn.Linear(32, 1), run
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.head(self.run(self, x) if self.run else self.body(x))


def keeping(net, x):
    net.kept = {"features": [net.body(x)]}
    return net.kept["features"][0]


def used(net):
    net(X)
    return net


def with_first(change):
    net = Net()
    net.body[0] = change(net.body[0])
    return net


def compiled(layer):
    return torch.compile(layer, backend="eager")


def under(name):
    """A plain wrapper. The draws follow the parameters' names, so those must match."""
    return lambda layer: nn.Sequential(OrderedDict({name: layer}))


@pytest.mark.parametrize(
    ("build", "plain"),
    [
        (lambda: Net(lambda n, x: checkpoint(n.body, x, use_reentrant=True)), Net),
        (lambda: Net(lambda n, x: checkpoint_sequential(n.body, 2, x, use_reentrant=False)), Net),
        (lambda: used(Net(keeping)), Net),
        (lambda: compiled(Net()), lambda: under("_orig_mod")(Net())),
        (lambda: with_first(compiled), lambda: with_first(under("_orig_mod"))),
        (lambda: nn.DataParallel(Net()), lambda: under("module")(Net())),
        (lambda: with_first(nn.DataParallel), lambda: with_first(under("module"))),
    ],
)
def test_the_same_function_gets_the_same_prior(build, plain):
    before = dict(vars(checkpoints))
    found, expected = (proxygp.tune(own(), X, Y).std for own in (build, plain))
    torch.testing.assert_close(found, expected)
    assert vars(checkpoints) == before


def test_a_pruned_layer_still_has_a_scale_for_each_column():
    prior = proxygp.tune(with_first(lambda layer: prune.identity(layer, "weight")), X, Y)
    useful, _, idle = prior.std["body.0.weight_orig"][0]
    assert useful > 5 * idle


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Sparse")
@pytest.mark.parametrize(
    "build",
    [
        lambda: with_first(lambda layer: prune.l1_unstructured(layer, "weight", 0.3)),
        lambda: with_first(nn.utils.weight_norm),
        lambda: with_first(parametrizations.weight_norm),
        lambda: Net(lambda n, x: (n.graph @ n.body(x).mT).mT, graph=torch.eye(32).to_sparse()),
        lambda: Net(
            lambda n, x: n.body(x) + n.e(x[:, 0].long()), e=nn.Embedding(2, 32, sparse=True)
        ),
    ],
)
def test_a_reshaped_or_sparse_module_has_the_twin_of_its_own_draws(build):
    torch.manual_seed(0)
    net, x = build(), X[:4].abs().clamp_max(1.5)
    twin = ModuleArchitecture(net, 3)
    values = {key: value.requires_grad_() for key, value in twin.fixed_values().items()}
    kernel = twin.covariance(values, x.double(), x.double())
    assert all(
        slope.abs().sum() > 0 for slope in torch.autograd.grad(kernel.sum(), [*values.values()])
    )
    drawn = twin.drawn(twin.fixed_values(), 400, 1)
    each = ({name: value[i] for name, value in drawn.items()} for i in range(400))
    draws = torch.stack([torch.func.functional_call(net, own, x).flatten() for own in each])
    assert (draws.mT @ draws / 400 - kernel).abs().max() < 0.25 * kernel.max()


def test_a_model_of_a_module_that_keeps_activations_can_be_copied():
    model = proxygp.Regressor(Net(keeping), **QUICK).fit(X, Y)
    expected = model.predict(X)
    assert torch.allclose(
        copy.deepcopy(model.model_).moments(X.double()).mean[:, 0], torch.tensor(expected)
    )
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected)


def looking_up(net, x):
    return net.body(x) + functional.embedding(x[:, 0].long(), net.e, sparse=True)


def holding(**attributes):
    net = Net()
    for name, value in attributes.items():
        setattr(net.body[2], name, value)
    return net


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: holding(lock=threading.Lock()), r"'body.2' \(Linear\) cannot be copied"),
        (lambda: holding(weight=nn.Parameter(torch.eye(32).to_sparse())), "'body.2'.*sparse"),
        (lambda: with_first(torch.jit.script), "'body.0'.*TorchScript"),
        (lambda: with_first(nn.utils.spectral_norm), "'body.0'.*spectral"),
        (lambda: with_first(parametrizations.spectral_norm), "'body.0.*spectral"),
        (lambda: Net(head=prune.identity(nn.Linear(32, 1), "weight")), "'head'.*computed"),
        (lambda: Net(looking_up, e=nn.Parameter(torch.ones(2, 32))), "e gets a sparse gradient"),
    ],
)
def test_what_cannot_be_run_is_refused_by_its_layer(build, cause):
    with pytest.raises(InputError, match=cause):
        proxygp.tune(build(), X, Y)


@pytest.mark.parametrize(
    ("read", "codes"),
    [
        (lambda n, x: n.e(x[:, 1].long()), [1]),
        (lambda n, x: n.e((x[:, 2] - 1).floor().to(torch.int32)), [2]),
        (lambda n, x: n.e(x[:, :2].long()).sum(1), [0, 1]),
        (lambda n, x: n.e.weight[x[:, 0].detach().long()], [0]),
        (lambda n, x: functional.one_hot(x[:, 1].long(), 32), [1]),
        (lambda n, x: x[:, 2:] == 3, [2]),
        (lambda n, x: n.e(n.body(x).argmax(1) % 4) + x[:, :1].isnan(), []),
        (lambda n, x: n.e(n.body(x)[:, 0].abs().long()), []),
    ],
)
def test_the_columns_that_a_module_reads_as_codes_are_found(read, codes):
    net = Net(lambda n, x: n.body(x) + read(n, x), e=nn.Embedding(4, 32))
    assert (~ModuleArchitecture(net, 3).amounts).nonzero().flatten().tolist() == codes


def shops(net, x):
    return net.body(torch.cat([net.shop(x[:, 0].long()), x[:, 1:]], 1))


def test_use_decides_a_columns_scaling_and_its_dtype_does_not(tmp_path):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(4, size=80), rng.integers(20_000, 90_000, 80)])
    y = np.array([2, -2, 1, -1])[x[:, 0]] + x[:, 1] / 20_000 + rng.normal(0, 0.1, 80)
    net, settings = Net(shops, inputs=5, shop=nn.Embedding(4, 4)), QUICK | {"max_steps": 100}
    whole, real = (
        proxygp.Regressor(net, **settings).fit(x[:50].astype(t), y[:50]) for t in (int, float)
    )
    scaling = {"mean": [0, x[:50, 1].mean()], "scale": [1, x[:50, 1].std()]}
    assert whole.prior_["scaling"]["inputs"] == {k: pytest.approx(v) for k, v in scaling.items()}
    whole.save(tmp_path / "model.pt")
    loaded = proxygp.Regressor.load(tmp_path / "model.pt", module=net)
    np.testing.assert_array_equal(loaded.predict(x + 0.0), real.predict(x))
    assert np.std(real.predict(x[50:]) - y[50:]) < 0.25
    with pytest.raises(InputError, match="a row in its embedding"):
        real.predict([[4, 30_000]])
    assert np.isfinite(real.predict([[1, np.nan]])).all()
    with pytest.raises(InputError, match="x0 has a gap"):
        real.predict([[np.nan, 30_000]])


def test_tokens_may_be_floats_if_they_are_whole():
    net = nn.Sequential(nn.Embedding(4, 8), nn.Flatten(), nn.Linear(24, 1))
    tokens = X.abs().long()
    assert proxygp.tune(net, tokens.float(), Y).evidence == proxygp.tune(net, tokens, Y).evidence
    with pytest.raises(InputError, match="whole numbers"):
        proxygp.tune(net, X.abs(), Y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_module_has_the_density_of_its_values(dtype):
    net = nn.Sequential(nn.Embedding(4, 200, padding_idx=0), nn.Flatten(), nn.Linear(600, 300))
    net = net.extend([nn.Tanh(), nn.Linear(300, 1)]).to(dtype)
    prior = proxygp.tune(net, X[:6].abs().long(), Y[:6].to(dtype))
    given = dict(prior.initialize(net).named_parameters())
    logs = [
        stats.norm.logpdf(v.detach().double(), prior.mean[n], prior.std[n])
        for n, v in given.items()
    ]
    assert prior.log_prob(net).item() == pytest.approx(sum(own.sum() for own in logs), rel=1e-4)
