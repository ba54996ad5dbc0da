"""Anthropic: Messages."""
