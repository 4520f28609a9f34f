"""An anchored ensemble's sample paths."""

import torch
from torch import Tensor

from proxygp.native.function import CompiledPaths
from proxygp.posteriors.anchored.ensemble import AnchoredEnsemble
from proxygp.posteriors.base import Paths


class NetworkPaths(Paths):
    """Weighted sums of the members, with weights `[outputs, count, members]`."""

    def __init__(self, ensemble: AnchoredEnsemble, mixing: Tensor) -> None:
        self.count, self.device = mixing.shape[1], ensemble.anchors.device
        self._ensemble, self._mixing = ensemble, mixing.to(self.device)
        self._weights = ensemble.unwhitened()
        members = mixing.shape[2]
        self._are_members = self.count == members and bool((mixing == torch.eye(members)).all())

    def __call__(self, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return self._mixing.to(x) @ self._ensemble.predict(x.mT).to(x)
        if self._are_members:
            return self._ensemble(x.to(self._weights), self._weights).to(x)
        draws = self._ensemble.predict(x.mT.flatten(0, 1)).unflatten(-1, (self.count, -1))
        return torch.einsum("opm,ompr->opr", self._mixing.to(x), draws.to(x))

    def compiled(self) -> CompiledPaths | None:
        native = self._ensemble.native()
        return native.paths(self._weights, self._mixing) if native else None
