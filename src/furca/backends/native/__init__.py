"""Furca's own exact CPU backend: Python describes a model, C executes it."""
