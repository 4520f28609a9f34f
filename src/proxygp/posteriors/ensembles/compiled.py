"""Describes an architecture to the C++ of `layers.h`."""

import ctypes
from typing import Any

from proxygp.native.function import fields
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import Unit

# By exact class, since a subclass has an activation of its own.
_ACTIVATIONS = {"Erf": 0, "Relu": 1, "LeakyRelu": 1, "Cosine": 2, "Tanh": 3, "Silu": 4}
_COSINE = _ACTIVATIONS["Cosine"]
_OUR_UNITS = Unit.__module__.rpartition(".")[0] + "."


class _Factor(ctypes.Structure):
    _fields_ = (
        *fields("activation depth residual has_bias normals ends_term inputs"),
        ("slope", ctypes.c_float),
        ("dims", ctypes.POINTER(ctypes.c_int)),
    )


class Description(ctypes.Structure):
    """A `Network`. It, and any structure that it is copied into, keeps its arrays alive."""

    _fields_ = (
        ("factors", ctypes.POINTER(_Factor)),
        *fields("factor_count inputs width heads has_bias size"),
    )

    @property
    def is_shallow(self) -> bool:
        """One hidden layer and one head, which is what the compiled gradient covers."""
        return self.heads == 1 and all(f.depth == 1 for f in self.factors[: self.factor_count])


def can_compile(architecture: Architecture) -> bool:
    kinds = [type(atom.unit) for atom in architecture.atoms]
    ours = (k.__module__.startswith(_OUR_UNITS) and k.__name__ in _ACTIVATIONS for k in kinds)
    return bool(kinds) and all(ours)


def describe(architecture: Architecture, width: int, heads: int, size: int) -> Description | None:
    """None if any unit has no compiled form."""
    if not can_compile(architecture):
        return None
    factors = [
        _factor(architecture, atom, ends_term=place == len(term))
        for term in architecture.terms
        for place, atom in enumerate(term, 1)
    ]
    array = (_Factor * len(factors))(*factors)
    inputs, has_bias = architecture.input_dim, architecture.output_bias
    return Description(array, len(factors), inputs, width, heads, has_bias, size)


def _factor(architecture: Architecture, atom: int, ends_term: bool) -> _Factor:
    unit: Any = architecture.atoms[atom].unit
    dims, activation = architecture.atoms[atom].dims, _ACTIVATIONS[type(unit).__name__]
    reads_all = dims == tuple(range(architecture.input_dim))
    return _Factor(
        activation=activation,
        depth=unit.depth,
        residual=unit.residual,
        has_bias=activation != _COSINE,
        normals=round(2 * (getattr(unit, "smoothness", None) or 0)),
        ends_term=ends_term,
        inputs=len(dims),
        slope=getattr(unit, "slope", 0.0),
        dims=None if reads_all else (ctypes.c_int * len(dims))(*dims),
    )
