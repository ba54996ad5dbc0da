"""Drives a backend directly, with no engine above it."""

import numpy as np

from furca.backends.native.loader import load_native
from furca.backends.seam import Work

QUANTS = ("q8", "q4", "bf16")


def native(folder, quant="q8", threads=2, memory_bytes=8 << 20):
    return load_native(folder, quant=quant, threads=threads, memory_bytes=memory_bytes).backend


def read(backend, state, tokens, chunk=128):
    """The logits at every one of the tokens."""
    pieces = [tokens[start : start + chunk] for start in range(0, len(tokens), chunk)]
    return np.concatenate([backend.run([Work(state, part, len(part))])[0] for part in pieces])


def logits_of(backend, tokens, chunk=128):
    state = backend.open()
    try:
        return read(backend, state, tokens, chunk)
    finally:
        backend.free(state)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))
