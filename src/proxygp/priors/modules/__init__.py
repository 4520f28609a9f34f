"""A user's own `torch.nn.Module`, as one more kind of prior."""

from proxygp.priors.modules.architecture import ModuleArchitecture
from proxygp.priors.modules.runner import TABLE, Form

__all__ = ["TABLE", "Form", "ModuleArchitecture"]
