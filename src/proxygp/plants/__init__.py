"""Models of plants whose state must be read from their recent inputs and outputs."""
