"""Inline vector forms of the transcendental functions, for float32 and float64."""
