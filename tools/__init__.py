"""Checks that need more than the tests may assume."""
