"""Brings stored runs up to date. A new setting gets the value that keeps the old behaviour."""

from typing import Any

from proxygp.storage.old_models import model_from_1


def checkpoint_from_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    trainer = checkpoint["trainer"]
    model = trainer["model"] and model_from_1(trainer["model"])["model"]
    return record_from_1(checkpoint) | {"trainer": trainer | {"model": model}}


def record_from_1(record: dict[str, Any]) -> dict[str, Any]:
    config = record["origin"]["config"]
    if "bnn" in config:
        config |= {"posterior": "anchored", "likelihood": "gaussian"}
        config["bnn"]["shared"] = False
    return record
