"""Brings stored models up to date. A new setting gets the value that keeps the old behaviour."""

from typing import Any


def model_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one posterior and one likelihood, and kept them in one flat record."""
    added: dict[str, Any] = {"posterior": "anchored", "likelihood": "gaussian", "shared": False}
    added |= {"noise_slack": 1.0, "random_state": None}
    report = state["prior"]
    tuned_noise = [output["noise_variance"] for output in report["outputs"]]
    calibration = zip(state["spread_factor"].tolist(), state["noise"].tolist(), strict=True)
    model = {
        "settings": state["settings"] | added,
        "x": state["x"],
        "y": state["y"],
        "weights": None,
        "groups": None,
        "trust": state["y"].new_ones(state["y"].shape),
        "repeat_correlation": state["y"].new_zeros(len(tuned_noise)),
        "optimism": state["y"].new_ones(len(tuned_noise)),
        "reading_noise": None,
        "transforms": True,
        "x_scaler": state["x_scaler"],
        "y_scaler": state["y_scaler"],
        "tuning": report,
        "posterior": {key: state[key] for key in ("anchors", "weights", "fold_weights")},
        "likelihoods": [
            {"name": "gaussian", "spread": spread, "noise": noise / tuned}
            for (spread, noise), tuned in zip(calibration, tuned_noise, strict=True)
        ],
    }
    inputs = report["inputs"]
    around = {"kind": "model", "features": inputs, "group_labels": [], "weight_unit": 1.0}
    around["gaps"] = {"width": len(inputs), "marked": [], "empty": []}
    return {
        "model": model,
        **around,
        **{k: state[k] for k in ("named_inputs", "flat_target", "columns")},
    }


def agents_model_from_2(model: dict[str, Any]) -> None:
    """In place. Agents discounted repeated rows, and go on trusting them that much."""
    _, settings, counts = model["x"].unique(dim=0, return_inverse=True, return_counts=True)
    if len(counts) >= 10:
        others = counts[settings, None] - 1
        model["trust"] = model["trust"] / (1 + others * model["repeat_correlation"])


def plant_from_3(file: dict[str, Any]) -> dict[str, Any]:
    """It had no twin, and no bound on its networks. Held-out errors alone chose its model."""
    import torch  # late, since a sweep's launcher needs only JSON

    linear, latent = (float(e.log().mean()) for e in (file["linear"][2], file["latent"]["errors"]))
    reach = torch.tensor([[-torch.inf], [torch.inf]]).double()
    file |= {"linear_wins": linear < latent - 0.05, "twin": None, "reach": reach}
    return file | {"signals": [*file["signals"], ("disturbances", [], False)], "period": None}
