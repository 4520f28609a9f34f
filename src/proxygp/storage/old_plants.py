"""Brings stored models of plants up to date, also those within agents."""

from typing import Any


def agent_from_3(agent: dict[str, Any]) -> None:
    """In place."""


def plant_from_3(file: dict[str, Any]) -> dict[str, Any]:
    """It had no twin, and no bound on its networks. Held-out errors alone chose its model."""
    import torch  # late, since a sweep's launcher needs only JSON

    linear, latent = (float(e.log().mean()) for e in (file["linear"][2], file["latent"]["errors"]))
    reach = torch.tensor([[-torch.inf], [torch.inf]]).double()
    file |= {"linear_wins": linear < latent - 0.05, "twin": None, "reach": reach}
    return file | {"signals": [*file["signals"], ("disturbances", [], False)], "period": None}
