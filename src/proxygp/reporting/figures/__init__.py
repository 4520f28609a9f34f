"""The thesis's figures, each computed from scratch."""
