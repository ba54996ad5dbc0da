"""llama.cpp is not exact, so its results are compared within a tolerance."""

import numpy as np

import furca


def assert_as_scored(model, generation, prompt):
    """The generation's log probabilities are those of reading its tokens from nothing."""
    scored = model.score([*prompt, *generation.tokens])[-len(generation.tokens) :]
    np.testing.assert_allclose(generation.logprobs, [each.logprob for each in scored], atol=0.02)


def load(path, **options):
    return furca.load(path, threads=1, **options)
