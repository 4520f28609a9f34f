"""The value and the policy."""
