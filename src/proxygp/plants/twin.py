"""What a log left open: the proxy GP of a model's error, under inputs that were never tried."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
import torch
from scipy.spatial import KDTree
from torch import Tensor

from proxygp.plants.feedback import excitation
from proxygp.plants.fitting import Span
from proxygp.plants.latent import BOUND
from proxygp.plants.linear import LOOP_SHRINKAGE, RUNAWAY, Arx, ridge, shrunk, usable_rows
from proxygp.plants.logs import Record
from proxygp.runtime import stream

_UNITS, _BEND, _LAGS, _ORDER = 32, 1.5, 6, 12
_LEAST_GAIN, _MOST_GAIN = 2.0, 30.0  # the prior deviation of a scaled input's lasting effect
_LOOP_GAIN = 3.0  # that of the product of a plant's gain and its controller's
_OWN_GAIN = 0.5  # that of an output's effect
_CURVE, _CURVES = 1.0, (0.5, 0.7, 1.0, 1.4, 2.0)  # that of the units' sum, untuned and tuned
_ROUGH = 0.18  # that of what the units cannot draw, at a distance of 1 from every logged row
_SIGNIFICANT = 3  # standard errors, by which an output must return to a level (Dickey and Fuller)
_UNTRIED = 0.4  # of the prior's deviation of a step response
_PLACES = 2000


class Twin(NamedTuple):
    """The error is a sum of first-order lags of ψ = [z, 1, erf(units · [z, 1])], and a rough part.

    z holds the scaled inputs and outputs, and the weights of that sum are Gaussian. Only their
    covariance is kept. It is the prior's, except in the directions in which the log moved.
    """

    poles: Tensor
    shares: Tensor  # of its input, that each lag takes in a step
    units: Tensor
    places: Tensor  # some of those at which the log has been
    rises: Tensor  # the steps in which each output answers
    echoes: Tensor  # [outputs, 1 + order]: A(q), by which a surprise e lasts as e / A(q)
    drifts: Tensor  # whether the log leaves it open that each has no level to return to
    looped: bool
    roots: Tensor = torch.empty(0)  # of that covariance: [outputs, features, features]
    spacing: float = 0  # the usual distance from a row to those of the log's other parts
    untried: Tensor = torch.empty(0)  # whether the log left each input's effect open

    @classmethod
    def fit(cls, record: Record, span: Span, arx: Arx, tuned: bool, seed: int) -> Self:
        count, size = record.inputs.shape[1], record.outputs.shape[1]
        order = min(_ORDER, max(arx.order, record.size // (8 * (1 + count))))
        order = order if len(usable_rows(record, order)) > 3 * order else arx.order
        rows, responses = usable_rows(record, order), arx.step_responses(min(record.longest, 2000))
        noises = [
            _Noise.fit(record, rows, j, order, max(order, arx.order), span) for j in range(size)
        ]
        shares = torch.tensor(np.geomspace(1, 1 / record.longest, _LAGS))
        poles = 1 - shares
        if (drifts := torch.tensor([noise.drifts for noise in noises])).any():
            poles, shares = torch.cat([poles, torch.ones(1)]), torch.cat([shares, shares[-1:]])
        units = torch.randn(count + size + 1, _UNITS, generator=stream(seed, "twin")).double()
        units[:-1] *= _BEND / (count + size) ** 0.5
        read = torch.tensor(pd.DataFrame(record.outputs).ffill().fillna(0).to_numpy())
        z, echoes = torch.cat([record.inputs, read], 1), torch.stack([own.echo for own in noises])
        rises = _rises(responses, span)
        places = _places(z, rises)[record.read[:: 1 + record.size // _PLACES]]
        twin = cls(poles, shares, units, places, rises, echoes, drifts, span.looped)
        parts = [
            twin._features(own) for own in record.by_log(excitation(record) if span.looped else z)
        ]
        gains, roots, priors = responses[span.horizon - 1].abs(), [], []
        if span.looped:
            moves = (z[rows + 1] - z[rows]).std(0).clamp_min(1e-9)
            gains = gains.maximum(_LOOP_GAIN * moves[count:] / moves[:count, None])
        for noise, own, rise in zip(
            noises, gains.clamp(_LEAST_GAIN, _MOST_GAIN).mT, rises, strict=True
        ):
            features = torch.cat([_since_first(part, rise) for part in parts])
            whitened = scipy.signal.lfilter(noise.echo, [1], features, 0)
            x = torch.tensor(whitened)[rows + 1] / noise.size
            gram, pull = x.mT @ x, x.mT @ noise.surprises / noise.size
            likely = (2 * shares * rise).clamp_max(1).square()  # few lags are slower than the plant
            options = []
            for curve in _CURVES if tuned else [_CURVE]:
                others = torch.tensor(
                    [_OWN_GAIN] * size + [_LEAST_GAIN] + [curve / _UNITS**0.5] * _UNITS
                )
                prior = torch.outer(likely / likely.norm(), torch.cat([own, others])).flatten()
                options.append(_posterior(prior, gram, pull))
            _, root, prior = max(options, key=lambda option: option[0])
            roots.append(root)
            priors.append(prior.diag())
        twin, before = (twin._replace(roots=torch.stack(own)) for own in (roots, priors))
        steps = torch.eye(count, len(units) + _UNITS).double()[:, None].expand(-1, span.horizon, -1)
        left = [
            (twin._variance(f) / before._variance(f))[1:].max() for f in map(twin._lagged, steps)
        ]
        odd = torch.arange(len(places)) * 20 // len(places) % 2 == 1
        spacing = float(torch.cdist(places[odd], places[~odd]).amin(1).quantile(0.25))
        return twin._replace(spacing=spacing, untried=torch.stack(left) > _UNTRIED**2)

    def variance(self, z: Tensor, given: int) -> Tensor:
        """Of a run's scaled outputs, after its first `given` rows."""
        features, each = self._features(z)[given - 1 :], []
        distances = KDTree(self.places).query(_places(z, self.rises)[given - 1 : -1])[0]
        far = _ROUGH * np.maximum(0, distances - self.spacing) / (z.shape[1] / 2) ** 0.5
        for root, rise, drifts in zip(self.roots, self.rises, self.drifts, strict=True):
            # A loop was making up for a load of unknown size, which may last.
            lasting = [torch.inf] * bool(drifts or self.looped) + [rise] * bool(not drifts)
            smooth = torch.stack(
                [(_since_first(features, own) @ root).square().sum(1) for own in lasting]
            )
            rough = torch.tensor(scipy.signal.lfilter([1 / rise], [1, 1 / rise - 1], far))
            each.append(smooth.amax(0)[1:] + rough.square())
        return torch.stack(each, 1)

    def variance_between(self, z: Tensor, other: Tensor) -> Tensor:
        """Of the difference between two runs from one state."""
        return self._variance(self._lagged(self._basis(z) - self._basis(other)))

    def growth(self, steps: int) -> Tensor:
        """The variance `[steps, outputs]` that surprises of size 1 build up in a free run."""
        pulse = np.eye(1, steps)[0]
        lasting = np.array([scipy.signal.lfilter([1], echo, pulse) for echo in self.echoes])
        return torch.tensor(lasting).mT.square().nan_to_num(BOUND**4).cumsum(0).clamp_max(BOUND**4)

    def _basis(self, z: Tensor) -> Tensor:
        z = torch.nn.functional.pad(z, (0, 1), value=1)
        return torch.cat([z, (z @ self.units).erf()], 1)

    def _lagged(self, basis: Tensor) -> Tensor:
        lags = zip(self.poles.tolist(), self.shares.tolist(), strict=True)
        lagged = [scipy.signal.lfilter([0, b], [1, -a], basis, 0) for a, b in lags]
        return torch.tensor(np.hstack(lagged))

    def _features(self, z: Tensor) -> Tensor:
        """Each lag that can settle has done so under the first row."""
        basis = self._basis(z)
        settled = torch.outer((self.poles < 1).double(), basis[0])
        left = self.poles ** torch.arange(len(z))[:, None]
        return self._lagged(basis) + (left[..., None] * settled).flatten(1)

    def _variance(self, features: Tensor) -> Tensor:
        return torch.stack([(features @ root).square().sum(1) for root in self.roots], 1)


def _places(z: Tensor, rises: Tensor) -> Tensor:
    """z beside its recent mean, since to pass through a state is not to stay in it."""
    return torch.cat(
        [z, torch.tensor(pd.DataFrame(z).ewm(float(rises.mean()) / 2).mean().values)], 1
    )


def _since_first(features: Tensor, rise: Tensor | float) -> Tensor:
    """A run starts from a reading, which corrects its error for as long as the plant remembers."""
    return features - (-torch.arange(len(features)) / rise).exp()[:, None] * features[0]


def _rises(responses: Tensor, span: Span) -> Tensor:
    """From `[steps, inputs, outputs]`. Where no input does anything, it is a guess."""
    total = responses.abs().sum(1)
    level = total[-1].maximum(total.mean(0))
    moving = ((total - total[-1]).abs() > level / torch.e) * torch.arange(len(total))[:, None]
    return (1.0 + moving.amax(0)).where(level > 0.05, span.horizon).double()


class _Noise(NamedTuple):
    """What an ARX of one output says of it."""

    echo: Tensor
    surprises: Tensor
    size: Tensor
    drifts: bool

    @classmethod
    def fit(cls, record: Record, rows: Tensor, j: int, order: int, reach: int, span: Span) -> Self:
        inputs = record.lagged(rows, torch.arange(reach * record.inputs.shape[1]))
        past = record.past(rows, order)[:, j :: record.outputs.shape[1]]
        y = record.outputs[rows + 1, j]
        x = torch.cat([past, inputs, inputs.new_ones(len(rows), 1)], 1)
        weights = shrunk(x, y[:, None], order, span.looped * LOOP_SHRINKAGE)[:, 0]
        surprises, echo = y - x @ weights, torch.cat([torch.ones(1), -weights[:order]])
        size = (surprises.square().sum() / max(1, len(x) - x.shape[1])).sqrt().clamp_min(1e-4)
        # The same fit with a root at 1.
        x, y = torch.cat([past.diff(dim=1), x[:, order:]], 1), y - past[:, 0]
        pinned, radius = ridge(x, y), np.abs(np.roots(echo)).max(initial=0)
        worse = (y - x @ pinned).square().sum() - surprises.square().sum()
        drifts = bool(worse < (_SIGNIFICANT * size) ** 2 or radius > 1)
        if drifts and radius**span.horizon < RUNAWAY:
            echo = torch.tensor(np.convolve([1, -1], np.r_[1, pinned[: order - 1]]))
            echo /= np.abs(np.roots(echo)).max() ** torch.arange(order + 1).double()
        return cls(echo, surprises, size, drifts)


def _posterior(prior: Tensor, gram: Tensor, pull: Tensor) -> tuple[float, Tensor, Tensor]:
    """The log evidence and a root of the covariance of weights, with their deviations `prior`."""
    values, vectors = torch.linalg.eigh(gram * prior * prior[:, None])
    precisions = 1 + values.clamp_min(0)
    root = prior[:, None] * vectors / precisions.sqrt()
    return float((pull @ root).square().sum() - precisions.log().sum()) / 2, root, prior
