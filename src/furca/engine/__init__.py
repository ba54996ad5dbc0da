"""Tokens only: scheduling, sampling, the prefix cache and budgets."""
