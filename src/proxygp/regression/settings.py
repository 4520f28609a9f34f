"""A `Regressor`'s parameters, checked."""

from dataclasses import dataclass, fields

from proxygp import checks
from proxygp.errors import InputError, about
from proxygp.priors.architecture import Architecture

PRIORS = ("tuned", "default", "cross_validated")
MAX_TUNE_ROWS = 4000
MAX_WEIGHTS = 10**7
_FIXED_BY_FIT = (
    *("kernel", "prior", "seed", "width", "members", "device", "standardize", "ard"),
    *("output_bias", "folds", "compiled"),
)


@dataclass(frozen=True)
class Settings:
    """See `Regressor` for the meaning of each field."""

    kernel: str
    prior: str
    seed: int
    width: int
    members: int
    device: str
    standardize: bool
    ard: bool
    hyperpriors: bool
    hyperprior_slack: float
    output_bias: bool
    retune: bool
    tune_noise: bool
    noise_variance: float
    noise_floor: float
    tune_rows: int
    prior_file: str | None
    calibrate: bool
    folds: int
    max_steps: int
    tolerance: float
    compiled: bool

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str):
            raise InputError(f"kernel must be an expression or an architecture: {self.kernel!r}.")
        checks.one_of("prior", self.prior, PRIORS)
        checks.whole_number("seed", self.seed, 0, checks.MAX_SEED)
        for name in ("width", "members", "max_steps"):
            checks.whole_number(name, getattr(self, name))
        checks.whole_number("tune_rows", self.tune_rows, 2, MAX_TUNE_ROWS)
        checks.whole_number("folds", self.folds, 2, 20)
        checks.positive("hyperprior_slack", self.hyperprior_slack)
        checks.positive("noise_variance", self.noise_variance)
        checks.positive("noise_floor", self.noise_floor, below=1)
        checks.number("tolerance", self.tolerance, 0, 1)
        for field in fields(self):
            if field.type is bool:
                checks.one_of(field.name, getattr(self, field.name), (True, False))

    def changed_to(self, other: "Settings") -> "Settings":
        """`other`, if a model that was fitted under these settings can continue under those."""
        for name in _FIXED_BY_FIT:
            if getattr(self, name) != getattr(other, name):
                raise InputError(f"{name} has changed since fit. Set it back, or call fit again.")
        return other

    def architecture(self, inputs: int) -> Architecture:
        """Only a tuned prior has per-input variances and an output bias added to it."""
        tuned = self.prior == "tuned"
        with about("kernel"):
            architecture = Architecture(
                self.kernel, inputs, ard=tuned and self.ard, output_bias=tuned and self.output_bias
            )
        size = sum(rows * columns for rows, columns in architecture.weight_shapes(self.width))
        if size * self.members > MAX_WEIGHTS:
            raise InputError(
                f"width {self.width} with {self.members} members makes {size * self.members:,} "
                f"weights per output, and the limit is {MAX_WEIGHTS:,}. Lower either, or the depth."
            )
        return architecture
