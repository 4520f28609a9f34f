import copy
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import proxygp
from proxygp import memory
from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.priors.modules import Form, ModuleArchitecture
from proxygp.proxy import module_tuning
from proxygp.proxy.gp import Prior, ProxyGP


def mlp(inputs=3, outputs=1, width=16, *middle):
    return nn.Sequential(nn.Linear(inputs, width), *middle, nn.ReLU(), nn.Linear(width, outputs))


def wave(rows=60):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows, 3, generator=generator)
    return x, torch.sin(2 * x[:, 0]) + 0.1 * torch.randn(rows, generator=generator)


class Wrapped(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.layers, self.run = nn.ModuleDict(layers), forward

    def forward(self, x):
        return self.run(self.layers, x)


def test_a_wide_relu_network_gets_the_scales_of_its_exact_twin(device):
    (x, y), net = wave(), mlp(width=256).to(device)
    before = copy.deepcopy(net.state_dict())
    prior = proxygp.tune(net, x, y)
    assert all(map(torch.equal, before.values(), net.state_dict().values())) and net.training
    first, bias, last, constant = (s.cpu().double().square().flatten() for s in prior.std.values())
    twin = Architecture("relu", 3, ard=True, output_bias=True)
    values = dict(zip(twin.settings, (first[:3], bias[:1], 256 * last[:1], constant), strict=True))
    found = ProxyGP(twin, Prior(values, prior.noise_std.item() ** 2), x.double(), y.double())
    exact = proxygp.Regressor("relu", posterior="gp", standardize=False, calibrate=False).fit(x, y)
    best = exact.prior_["outputs"][0]["log_marginal_likelihood_after"]
    assert found.log_marginal_likelihood() > best - 1.5
    assert first[0] > 20 * first[1:3].max()


def tied():
    net = Wrapped(
        lambda n, x: n.out(n.b(n.a(n.embed(x).mean(1)).tanh()).tanh()),
        embed=nn.Embedding(5, 8, padding_idx=0),
        **{name: nn.Linear(8, size) for name, size in (("a", 8), ("b", 8), ("out", 1))},
    )
    net.layers.b.weight = net.layers.a.weight
    return net


def recurrent():
    layers = {"rnn": nn.LSTM(2, 16, batch_first=True), "out": nn.Linear(16, 1)}
    return Wrapped(lambda n, x: n.out(n.rnn(x)[0][:, -1]).squeeze(-1), **layers)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: mlp(3, 1, 16, nn.LayerNorm(16), nn.PReLU(), nn.Dropout(0.5)), (3,)),
        (
            lambda: nn.Sequential(nn.Conv1d(1, 4, 2), nn.GELU(), nn.Flatten(), nn.Linear(8, 1)),
            (1, 3),
        ),
        (lambda: nn.Linear(3, 1), (3,)),
        (recurrent, (3, 2)),
        (tied, None),
    ],
)
def test_the_twin_has_the_covariance_of_networks_drawn_from_the_prior(build, shape):
    torch.manual_seed(0)
    net, x = build().eval(), torch.randn(4, *shape) if shape else torch.randint(5, (4, 3))
    twin = ModuleArchitecture(net, x[0].numel(), Form.of(x))
    values = {key: 2 * value for key, value in twin.fixed_values().items()}
    std = {name: own.float() for name, own in twin.deviations(values).items()}
    mean = {n: 0 * s if (m := twin.weights[n].mean) is None else m for n, s in std.items()}
    drawn = (
        {name: mean[name] + own * torch.randn_like(own) for name, own in std.items()}
        for _ in range(600)
    )
    draws = torch.stack([torch.func.functional_call(net, own, x).flatten() for own in drawn])
    flat = x.flatten(1).double()
    kernel = twin.covariance(values, flat, flat)
    assert (draws.mT @ draws / 600 - kernel).abs().max() < 0.25 * kernel.max()


def test_frozen_parameters_have_no_prior_and_tied_ones_have_one():
    net, x = tied(), torch.randint(5, (30, 3), generator=torch.Generator().manual_seed(0))
    frozen = net.layers.a.bias.requires_grad_(False).clone()
    prior = proxygp.tune(net, x, x.float().mean(1) - 2)
    assert "layers.a.bias" not in prior.std and "layers.b.weight" not in prior.std
    prior.initialize(net)
    assert net.layers.b.weight is net.layers.a.weight and torch.equal(net.layers.a.bias, frozen)
    assert net.layers.embed.weight[0].abs().max() < 1e-4


def test_outputs_have_their_own_noise_and_the_prior_is_a_normal(tmp_path):
    (x, y), net = wave(), mlp(outputs=2, width=64).double()
    noise = torch.randn(60, generator=torch.Generator().manual_seed(1))
    proxygp.tune(net, x, torch.stack([y, 500 + 30 * y + 20 * noise], 1)).save(tmp_path / "prior.pt")
    prior = proxygp.NetworkPrior.load(tmp_path / "prior.pt")
    np.testing.assert_allclose(prior.noise_std, [0.1, 20], rtol=0.4)
    np.testing.assert_allclose(prior.mean["2.bias"], [0, 500], atol=10)
    prior.initialize(net, seed=3)
    given = {name: value.detach() for name, value in net.named_parameters()}
    logs = [stats.norm.logpdf(v, prior.mean[n], prior.std[n]).sum() for n, v in given.items()]
    assert prior.log_prob(given).item() == pytest.approx(sum(logs))
    prior.log_prob(net).backward()
    white = -net[0].weight.grad * prior.std["0.weight"]
    assert stats.kstest(white.flatten(), "norm").pvalue > 0.01
    with pytest.raises(InputError, match=r"0\.weight has the shape"):
        prior.log_prob(mlp())


@pytest.mark.parametrize("outputs", [1, 2])
def test_logits_are_large_only_where_classes_do_not_overlap(outputs, tmp_path):
    (x, _), net = wave(), mlp(outputs=outputs, width=64)
    clean, guessed = (
        proxygp.tune(net, x, y, likelihood="categorical") for y in (x[:, 0] > 0, np.arange(60) % 2)
    )
    sizes = [prior.initialize(net)(x).std() for prior in (clean, guessed)]
    assert clean.noise_std is None and sizes[0] > 5 * sizes[1]
    assert clean.std["0.weight"][0].argmax() == 0


def frozen_head():
    net = mlp()
    net[2].requires_grad_(False)
    return net


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (mlp().append(nn.Sigmoid()), r"ends in layer '3' \(Sigmoid\)"),
        (Wrapped(lambda n, x: 2 * n.a(x), a=mlp()), "after layer 'layers.a.2'"),
        (mlp(3, 1, 16, nn.BatchNorm1d(16)), r"'1' \(BatchNorm1d\) uses the statistics"),
        (Wrapped(lambda n, x: n.a(x - x.mean(0)), a=mlp()), "'layers.a.0'.*mixes the rows"),
        (nn.Sequential(nn.LazyLinear(1)), "no size yet"),
        (frozen_head(), "'2'.*frozen"),
        (mlp(inputs=4), r"rows of shape \[3\]"),
        (mlp(outputs=3), 'likelihood="categorical"'),
        ("relu", "must be a torch.nn.Module"),
    ],
)
def test_a_module_without_a_twin_is_refused_by_name(net, cause):
    with pytest.raises(InputError, match=cause):
        proxygp.tune(net, *wave())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": np.full(60, np.nan)}, "y contains NaN"),
        ({"y": np.ones(5)}, "60 rows and y has 5"),
        ({"X": [["a"] * 3] * 60}, "array of numbers"),
        ({"y": np.arange(60), "likelihood": "categorical"}, "from 0 to 1"),
        ({"width": 3}, "no option width"),
    ],
)
def test_bad_data_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        proxygp.tune(mlp(), **dict(zip("Xy", wave(), strict=True)) | change)


def test_rows_are_capped_scales_are_warned_of_and_memory_is_checked_first(monkeypatch):
    x, y = wave(5000)
    frame = pd.DataFrame(x.numpy() * [1, 1000, 1], columns=["a", "pressure", "c"])
    monkeypatch.setattr(memory, "memory_of", lambda device: 10**6)
    monkeypatch.setattr(module_tuning, "evidence", None)
    with (
        pytest.warns(UserWarning, match=r"standardised: pressure \([^)]*\)\."),
        pytest.raises(InputError, match="on 600 rows needs about"),
    ):
        proxygp.tune(mlp(), frame, y)


def two_outputs(x):
    y = torch.stack([torch.sin(2 * x[:, 0]), 3 * x[:, 1]], 1)
    return mlp(3, 2, 32, nn.Dropout(0.5)), y + torch.randn(80, 2) * torch.tensor([0.1, 0.6])


def one_flat_output(x):
    net = Wrapped(lambda n, x: n.a(x)[:, 0], a=mlp(3, 1, 32, nn.Dropout(0.5)))
    return net, torch.sin(2 * x[:, 0]) + 0.1 * torch.randn(80)


@pytest.mark.parametrize("case", [None, two_outputs, one_flat_output])
def test_the_recipes_of_the_manual(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs" / "networks.md").read_text(encoding="utf-8")
    start, nuts, training, laplace, _ = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    shorter = {"depth=7": "depth=2", "=200, warmup_steps=50": "=5, warmup_steps=2"}
    for printed, short in (shorter | {"range(2000)": "range(100)", "=1500": "=30"}).items():
        assert printed in nuts
        nuts = nuts.replace(printed, short)
    # laplace-torch only tunes with this, and it loads torchvision, which a CPU torch may not fit.
    monkeypatch.setitem(sys.modules, "torchmetrics", mock.Mock(Metric=object, __spec__=None))
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        if case is None:
            exec(start, page := {})
            assert (tmp_path / "prior.png").stat().st_size > 10_000
        else:
            torch.manual_seed(0)
            net, y = case(x := torch.randn(80, 3))
            page = {"torch": torch, "nn": nn, "X": x, "y": y, "net": net}
            page["prior"], training = proxygp.tune(net, x, y), training.replace("1000", "300")
        x, y, prior, net = (page[name] for name in ("X", "y", "prior", "net"))
        for code in (nuts, training, laplace):
            net.train(code is not laplace)
            exec(code, page)
        parts = [(v - prior.mean[n]) / prior.std[n] for n, v in net.named_parameters()]
        white, poutine = torch.cat([part.flatten() for part in parts]), page["pyro"].poutine
        joint = poutine.trace(poutine.condition(page["model"], {"white": white})).get_trace(x, y)
    y, noise = y.reshape(80, -1), prior.noise_std
    assert page["draws"].shape == (5, *y.shape)
    assert ((page["draws"].mean(0) - y).std(0) < 0.5 * y.std(0)).all()
    expected = torch.distributions.Normal(net(x).view_as(y), noise).log_prob(y).sum()
    expected += prior.log_prob(net) + sum(std.log().sum() for std in prior.std.values())
    torch.testing.assert_close(joint.log_prob_sum(), expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(page["laplace"].scatter, white @ white, rtol=1e-3, atol=0)
    assert ((page["mean"] - y).std(0) < 1.3 * noise).all()
    # The linearised network's posterior, from its Jacobian.
    slopes = torch.func.jacrev(lambda own: torch.func.functional_call(net, own, x).view_as(y))(
        dict(net.named_parameters())
    )
    scaled = torch.cat([(slopes[n] * s).flatten(2) for n, s in prior.std.items()], 2).double()
    seen = (scaled / noise[:, None]).flatten(0, 1)
    covariance = scaled @ torch.linalg.inv(torch.eye(len(white)) + seen.mT @ seen) @ scaled.mT
    torch.testing.assert_close(page["covariance"], covariance.float(), rtol=0.05, atol=1e-4)
