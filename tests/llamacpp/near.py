"""llama.cpp is not exact, so its results are compared within a tolerance."""

import atexit

import numpy as np

import furca
from furca.backends.llamacpp.loader import load_gguf
from furca.backends.seam import Work
from furca.store.gguf_models import find_gguf
from tests.llamacpp import files

_witnesses = {}


class Prediction:
    """Logits that equal others if they differ by little, next to their own spread.

    Eight-bit activations turn a difference in the last bit into one of a few percent.
    """

    def __init__(self, logits):
        self.logits = logits - logits.mean(axis=-1, keepdims=True)

    @classmethod
    def of_export(cls, witness, block, checkpoint, length):
        state = witness.open()
        witness.import_block(state, block, length)
        if checkpoint:
            witness.import_checkpoint(state, memoryview(checkpoint), length)
        (logits,) = witness.run([Work(state, [65, 66], 2)])
        witness.free(state)
        return cls(logits)

    def __eq__(self, other):
        tolerance = 0.01 if self.logits.shape[-1] < 1000 else 0.06
        return np.std(self.logits - other.logits) < tolerance * np.std(self.logits)


def backend(kind, folder, capacity_tokens):
    """Its `witness` is another, in which exports are tried without disturbing it."""
    path = files.converted() if kind == "smol" else folder / "tiny.gguf"
    if not path.exists():
        files.write_tiny(path, files.KINDS[kind])
    if kind not in _witnesses:
        _witnesses[kind] = _opened(path, capacity_tokens)
        atexit.register(_witnesses[kind].close)
    made = _opened(path, capacity_tokens)
    made.witness = _witnesses[kind]
    return made


def _opened(path, capacity_tokens):
    return load_gguf(find_gguf(path), threads=1, context=capacity_tokens // 4).backend


def assert_as_scored(model, generation, prompt):
    """The generation's log probabilities are those of reading its tokens from nothing."""
    scored = model.score([*prompt, *generation.tokens])[-len(generation.tokens) :]
    np.testing.assert_allclose(generation.logprobs, [each.logprob for each in scored], atol=0.02)


def load(path, **options):
    return furca.load(path, threads=1, **options)
