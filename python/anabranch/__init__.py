"""A graph engine for array programs."""
