"""Priors tuned for ordinary PyTorch modules, against the usual ways to choose one."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from common import Results, mean_and_error, parser
from datasets import UCI_HELP, uci_split
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, train_test_split
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional

import proxygp
from proxygp.likelihoods.calibration import gaussian_nll
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.folds import assign_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP

ROWS, WIDTH, WIDE = 150, 32, 1024
SMALL_SETS = ("yacht", "energy", "concrete", "boston", "wine")
CASES = {"ensemble": SMALL_SETS, "relu": SMALL_SETS, "nuts": ("yacht", "concrete")}
CASES |= {"digits": ("digits",), "searched": SMALL_SETS}
DECAYS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)

Table = tuple[Tensor, Tensor, Tensor, Tensor]
Scores = Iterator[tuple[str, float, float]]  # a method, its loss, and the seconds to choose it


class Skip(nn.Module):
    def __init__(self, inputs: int, outputs: int = 1) -> None:
        super().__init__()
        self.first, self.block = nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.last = nn.Linear(WIDTH, outputs)

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.gelu(self.first(x))
        return self.last(hidden + self.block(hidden).tanh())


def convolutional() -> nn.Module:
    layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(144, 10))


def table(root: Path, name: str, split: int) -> Table:
    """The split's first rows, which are in random order, and its test rows; standardised."""
    x, y, x_test, y_test = map(torch.tensor, uci_split(root, name, split))
    x, y = x[:ROWS], y[:ROWS]
    x, x_test = ((each - x.mean(0)) / x.std(0) for each in (x, x_test))
    y, y_test = ((each - y.mean()) / y.std() for each in (y, y_test))
    return x, y, x_test, y_test


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def relu(data: Table, seed: int) -> Scores:
    """The negative exact evidence of each method's scales."""
    x, y, inputs = data[0], data[1], data[0].shape[1]
    net = nn.Sequential(nn.Linear(inputs, WIDE), nn.ReLU(), nn.Linear(WIDE, 1))
    prior, seconds = timed(lambda: proxygp.tune(net, x, y, seed))
    first, bias, last, constant = (std.double().square().flatten() for std in prior.std.values())
    twin = Architecture("relu", inputs, ard=True, output_bias=True)
    values = dict(
        zip(twin.settings, (first[:inputs], bias[:1], WIDE * last[:1], constant), strict=True)
    )
    found = ProxyGP(twin, Prior(values, float(prior.noise_std) ** 2), x, y)
    yield "tuned", -found.log_marginal_likelihood(), seconds
    exact = proxygp.Regressor("relu", posterior="gp", standardize=False, calibrate=False).fit(x, y)
    nats = exact.prior_["outputs"][0]["log_marginal_likelihood_after"]
    yield "exact twin", -nats, exact.model_.tune_seconds


def fitted(data: Table, seed: int, **settings: Any) -> proxygp.Regressor:
    model = proxygp.Regressor(Skip, seed=seed, calibrate=False, standardize=False, **settings)
    return model.fit(*data[:2])


def ensemble(data: Table, seed: int) -> Scores:
    """The test NLL of five anchored members, uncalibrated."""
    x, y, x_test, y_test = data
    _, seconds = timed(lambda: proxygp.tune(Skip(x.shape[1]), x, y, seed))
    yield "tuned", -fitted(data, seed).log_density(x_test, y_test).mean(), seconds
    fan_in = fitted(data, seed, prior="default", tune_noise=True)
    yield "fan-in", -fan_in.log_density(x_test, y_test).mean(), fan_in.model_.tune_seconds


def searched(data: Table, seed: int) -> Scores:
    """The same, with the fan-in prior's scale and noise chosen by five folds."""
    x_test, y_test = data[2:]
    model = fitted(data, seed, prior="default", tune_noise=True).model_
    rows, (start,), template = model.scaled_rows(), model.priors(), model.posterior
    folds = assign_folds(rows, 5, seed)

    def prior_at(scale: int, noise: int) -> list[Prior]:
        values = {key: value * 3.0**scale for key, value in start.values.items()}
        return [Prior(values, start.noise * 3.0**noise)]

    def fresh(**changes: Any) -> Any:
        settings = replace(template.settings, **changes)
        return POSTERIORS["anchored"](settings, template.architecture, 1)

    searcher = fresh(max_steps=200)  # each point of the grid starts from the last one's weights

    @cache
    def held_out(place: tuple[int, int]) -> float:
        mean, variance, noise = searcher.held_out(rows, prior_at(*place), folds)
        return float(gaussian_nll(rows.y - mean, variance + noise).mean())

    def climb() -> tuple[int, int]:
        """Over an unbounded grid, until no neighbour is better. It is cheaper than a full grid."""
        here, moved = (0, 0), True
        while moved:
            moved = False
            for step in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                while held_out(there := (here[0] + step[0], here[1] + step[1])) < held_out(here):
                    here, moved = there, True
        return here

    best, seconds = timed(climb)
    posterior = fresh()
    posterior.condition(rows, prior_at(*best))
    mean, variance, noise = posterior.moments(x_test).output(0)
    nll = -Normal(mean, (variance + noise).sqrt()).log_prob(y_test).mean()
    yield "cross-validated", float(nll), seconds


def trained(
    net: nn.Module, loss: Callable[[nn.Module], Tensor], steps: int = 300, rates: Any = None
) -> nn.Module:
    pairs = zip(net.parameters(), rates or repeat(0.02), strict=False)
    optimiser = torch.optim.Adam([{"params": weight, "lr": rate} for weight, rate in pairs])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(net).backward()
        optimiser.step()
        schedule.step()
    return net


def nuts(data: Table, seed: int) -> Scores:
    """The test NLL of one short chain."""
    x, y = data[:2]
    net = Skip(x.shape[1])
    tuned, seconds = timed(lambda: proxygp.tune(net, x, y, seed))
    yield "tuned", sampled_nll(net, tuned, data, seed), seconds
    model = fitted(data, seed, prior="default", tune_noise=True, max_steps=1).model_
    assert model.module is not None
    (plain,) = model.priors()
    std = {name: own.float() for name, own in model.module.deviations(plain.values).items()}
    fan_in = proxygp.NetworkPrior(tuned.mean, std, torch.tensor([plain.noise**0.5]), 0)
    yield "fan-in", sampled_nll(net, fan_in, data, seed), model.tune_seconds


def sampled_nll(net: nn.Module, prior: proxygp.NetworkPrior, data: Table, seed: int) -> float:
    """In units of the prior's deviations, and from near a mode."""
    x, y, x_test, y_test = (part.float() for part in data)
    noise = prior.noise_std
    assert noise is not None
    sizes = [std.numel() for std in prior.std.values()]

    def predict(white: Tensor, rows: Tensor) -> Tensor:
        parts = zip(prior.std.items(), white.split(sizes), strict=True)
        weights = {name: std * part.view_as(std) for (name, std), part in parts}
        return torch.func.functional_call(net, weights, rows)[:, 0]

    def energy(white: Tensor) -> Tensor:
        return (white.square().sum() + ((predict(white, x) - y) / noise).square().sum()) / 2

    pyro.set_rng_seed(seed)
    start = nn.ParameterList([torch.randn(sum(sizes))])
    trained(start, lambda _: energy(start[0]), steps=2000)
    # Under little noise Adam stops far from a mode, and a short chain would never get there.
    polish = torch.optim.LBFGS(start, max_iter=1500, history_size=20, line_search_fn="strong_wolfe")

    def slopes() -> Tensor:
        polish.zero_grad()
        (value := energy(start[0])).backward()
        return value.detach()

    polish.step(slopes)
    kernel = pyro.infer.NUTS(
        potential_fn=lambda at: energy(at["white"]), max_tree_depth=7, adapt_mass_matrix=False
    )
    first = {"white": start[0].detach()}
    chain = pyro.infer.MCMC(kernel, 100, 50, initial_params=first, disable_progbar=True)
    chain.run()
    means = torch.stack([predict(white, x_test) for white in chain.get_samples()["white"]])
    densities = Normal(means, noise).log_prob(y_test).logsumexp(0) - np.log(len(means))
    return -float(densities.mean())


def digits(seed: int) -> Scores:
    """The log loss on the other 1,597 images."""
    images, labels = load_digits(return_X_y=True)
    images = (images.reshape(-1, 1, 8, 8).astype("float32") - 5) / 6
    parts = train_test_split(images, labels, train_size=200, stratify=labels, random_state=seed)
    x, x_test, y, y_test = map(torch.tensor, parts)
    torch.manual_seed(seed)
    net = convolutional()

    def with_decay(decay: float, seen: Any) -> nn.Module:
        def loss(own: nn.Module) -> Tensor:
            squares = sum(weight.square().sum() for weight in own.parameters())
            return functional.cross_entropy(own(x[seen]), y[seen]) + decay / 2 * squares

        return trained(copy.deepcopy(net), loss)

    def held_out(decay: float) -> float:
        folds = StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y)
        return sum(log_loss(with_decay(decay, seen), x[held], y[held]) for seen, held in folds)

    decay, seconds = timed(lambda: min(DECAYS, key=held_out))
    yield "weight decay", log_loss(with_decay(decay, slice(None)), x_test, y_test), seconds

    prior, seconds = timed(lambda: proxygp.tune(net, x, y, seed, likelihood="categorical"))
    single = trained(
        prior.initialize(copy.deepcopy(net), seed),
        lambda own: functional.cross_entropy(own(x), y) - prior.log_prob(own) / len(x),
        rates=[0.1 * float(std.max()) for std in prior.std.values()],
    )
    yield "tuned", log_loss(single, x_test, y_test), seconds
    model = proxygp.Classifier(net, seed=seed, max_steps=200).fit(x, y)
    given = model.predict_proba(x_test)[np.arange(len(y_test)), y_test]
    yield "Classifier", -np.log(given).mean(), model.model_.tune_seconds


@torch.no_grad()
def log_loss(net: nn.Module, x: Tensor, y: Tensor) -> float:
    return float(functional.cross_entropy(net(x), y))


def main() -> None:
    arguments = parser(__doc__, "networks")
    arguments.add_argument("data", type=Path, help=UCI_HELP)
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--splits", nargs="+", type=int, default=range(10, 20))
    arguments.add_argument("--seconds", type=float, default=np.inf, help="start nothing after this")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    results, deadline = Results(options.output), time.monotonic() + options.seconds
    on_tables = {"ensemble": ensemble, "relu": relu, "nuts": nuts, "searched": searched}
    keys = [(c, n, s) for s in options.splits for c in options.cases for n in CASES[c]]
    for case, name, split in keys:
        key = {"case": case, "data": name, "split": split}
        if time.monotonic() > deadline or results.has(**key):
            continue
        if case == "digits":
            scores = list(digits(split))
        else:
            scores = list(on_tables[case](table(options.data, name, split), split))
        for method, loss, seconds in scores:
            results.add(key | {"method": method, "loss": float(loss), "seconds": seconds})
    groups = results.table().groupby(["case", "data", "method"])
    print(groups[["loss", "seconds"]].agg(mean_and_error).to_string())


if __name__ == "__main__":
    main()
