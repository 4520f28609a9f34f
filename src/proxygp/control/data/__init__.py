"""What an agent has seen, and its files."""
