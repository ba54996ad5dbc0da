"""Sandboxed, resumable batch work over private files."""
