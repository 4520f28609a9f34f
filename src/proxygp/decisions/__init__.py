"""What to measure next: active learning and optimisation."""
