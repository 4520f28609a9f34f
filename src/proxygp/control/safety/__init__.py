"""What keeps a plant safe: its limits, its fallback, and the checks of its readings."""
