"""The `Regressor` (normalise, tune, transfer, fit) and active learning."""
