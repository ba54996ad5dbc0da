"""The sampler against a reference in float64 that sorts and divides in the plain way."""

import math
from collections import Counter

import numpy as np
import pytest

from furca import InvalidInputError, ModelFileError, Sampling, _core
from furca.engine.sampler import Sampler, random_bits

CONTEXT = [3, 9, 9, 40, 7, 7, 7, 12, 9]
GENERATED = 5


@pytest.fixture(params=_core.instruction_sets())
def sampler(request, monkeypatch):
    monkeypatch.setenv("FURCA_ISA", request.param)
    return Sampler()


def noise(seed, count=203, spread=3):
    logits = np.random.default_rng(seed).normal(0, spread, count)
    logits[CONTEXT] += spread  # so that penalties matter
    return logits.astype(np.float32)


def probabilities(logits, s, mu=None):
    scores = logits.astype(np.float64)
    for token, bias in s.logit_bias.items():
        scores[token] += bias
    for token in set(CONTEXT):
        scores[token] *= s.repetition_penalty ** (-1 if scores[token] > 0 else 1)
    for token, count in Counter(CONTEXT[-GENERATED:]).items():
        scores[token] -= s.presence_penalty + count * s.frequency_penalty
    ranked = np.argsort(-scores, kind="stable")[: (s.top_k or None) if s.temperature else 1]
    weights = np.exp((scores[ranked] - scores.max()) / (s.temperature or 1))
    if s.top_p < 1:
        weights = weights[: np.searchsorted(weights.cumsum(), s.top_p * weights.sum()) + 1]
    weights = weights[weights >= s.min_p]
    if s.mirostat:
        weights = weights[: max((weights / weights.sum() >= 2.0**-mu).sum(), 1)]
    result = np.zeros(len(logits))
    result[ranked[: len(weights)]] = weights / weights.sum()
    return result


def draw(sampler, logits, context=CONTEXT, allowed=None, mu=None, **settings):
    details = {"context": context, "generated": GENERATED, "allowed": allowed, "mirostat_mu": mu}
    return sampler.draw(np.asarray(logits, np.float32), Sampling(**settings), **details)


def drawable(sampler, logits, **settings):
    return {draw(sampler, logits, seed=seed, **settings).token for seed in range(150)}


def assert_is_the_reference_s(token, chances, seed):
    """The random number falls in the token's share of the line, to within float32's error."""
    point, ends = random_bits(seed, len(CONTEXT)) / 2**64, chances.cumsum()
    assert chances[token] > 0
    assert ends[token] - chances[token] - 1e-5 <= point <= ends[token] + 1e-5


@pytest.mark.parametrize(
    "settings",
    [
        *({"temperature": each} for each in (0, 1e-30, 0.05, 1, 100)),
        *({"top_k": each, "temperature": 5} for each in (1, 2, 50, 203, 2**31 - 1)),
        *({"top_p": each, "temperature": 2} for each in (0, 0.3, 0.95)),
        *({"min_p": each, "temperature": 2} for each in (0.01, 0.3, 1)),
        *({"repetition_penalty": each} for each in (0.5, 1.5)),
        *({"presence_penalty": each} for each in (-2, 2)),
        *({"frequency_penalty": each} for each in (-1, 1)),
        {"logit_bias": {0: 8.0, 202: 9.0, 9: -math.inf}},
        {"top_k": 30, "top_p": 0.8, "min_p": 0.05, "temperature": 3},
        {"logit_bias": {7: 3.0}, "repetition_penalty": 1.2, "frequency_penalty": 0.5, "top_k": 4},
        {"temperature": 0, "repetition_penalty": 0.7, "presence_penalty": -1},
    ],
    ids=str,
)
def test_draws_are_the_reference_s(sampler, settings):
    for seed in range(60):
        logits = noise(seed)
        token = draw(sampler, logits, seed=seed, **settings).token
        assert_is_the_reference_s(token, probabilities(logits, Sampling(**settings)), seed)
        assert np.array_equal(logits, noise(seed))


@pytest.mark.parametrize("settings", [{}, {"top_k": 20_000}, {"top_p": 0.9}, {"min_p": 0.01}])
def test_a_large_flat_vocabulary(sampler, settings):
    for seed in range(3):
        logits = noise(seed, 151_669, spread=1)
        token = draw(sampler, logits, seed=seed, **settings).token
        assert_is_the_reference_s(token, probabilities(logits, Sampling(**settings)), seed)


@pytest.mark.parametrize("tau", [1.0, 4.0])
def test_mirostat_follows_the_reference_and_reaches_its_target(sampler, tau):
    settings = {"mirostat": 2, "mirostat_tau": tau, "mirostat_eta": 0.2, "temperature": 1}
    mu, surprises = None, []
    for seed in range(300):
        logits, limit = noise(seed, 1000, 1.5), 2 * tau if mu is None else mu
        chances = probabilities(logits, Sampling(**settings), limit)
        drawn = draw(sampler, logits, mu=mu, seed=seed, **settings)
        assert_is_the_reference_s(drawn.token, chances, seed)
        surprises.append(-math.log2(chances[drawn.token]))
        mu = drawn.mirostat_mu
        assert mu == pytest.approx(limit - 0.2 * (surprises[-1] - tau), abs=1e-5)
    assert np.mean(surprises) == pytest.approx(tau, abs=0.15)


@pytest.mark.parametrize("varied", ["seed", "position"])
def test_frequencies_match_the_probabilities(varied):
    sampler, chances, count = Sampler(), np.array([0.02, 0.4, 0.08, 0.3, 0.2]), 10_000
    variations = ({"seed": i} if varied == "seed" else {"context": range(i)} for i in range(count))
    tokens = [draw(sampler, np.log(chances), temperature=1, **each).token for each in variations]
    pairs = np.bincount(5 * np.array(tokens[::2]) + tokens[1::2], minlength=25)
    expected = np.outer(chances, chances).ravel() * count / 2
    assert ((pairs - expected) ** 2 / expected).sum() < 51.2  # 99.9% at 24 degrees of freedom


def test_the_random_numbers_are_splitmix64_s():
    """This seed mixes to the state 0, whose first outputs are well known."""
    outputs = [random_bits(-0x9E3779B97F4A7C15, position) for position in range(2)]
    assert outputs == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_ties_go_to_the_lowest_ids(sampler):
    logits = np.full(40, -50.0)
    logits[[37, 5, 21, 18]] = 0.0, -0.0, 0.0, 0.0
    assert drawable(sampler, logits, temperature=0) == {5}
    assert drawable(sampler, logits, top_k=3) == {5, 18, 21}
    assert drawable(sampler, logits, top_p=0.5) == {5, 18}
    assert drawable(sampler, logits, min_p=1) == {5, 18, 21, 37}


def test_extreme_logits(sampler):
    assert drawable(sampler, [-3e38, 3e38, -np.inf, 3e38], temperature=100) == {1, 3}
    assert drawable(sampler, [-3e38, -np.inf], top_p=0.5) == {0}
    assert drawable(sampler, [1, np.nextafter(np.float32(1), 2)], temperature=5e-324) == {1}
    assert drawable(sampler, [7]) == {0}


def test_the_ends_of_the_random_range_draw_possible_tokens():
    logits = np.array([-np.inf, 0, 1, -np.inf], np.float32)
    for isa in _core.instruction_sets():
        ends = [_core.draw(isa, logits, 1, 0, 1, 0, math.inf, bits)[0] for bits in (0, 2**64 - 1)]
        assert ends == [1, 2]


def test_only_allowed_tokens_are_drawn_however_unlikely(sampler):
    allowed = np.array([False, True, False, True, True])
    assert drawable(sampler, [900, -500, 800, -500, -700], allowed=allowed, top_k=2) == {1, 3}
    with pytest.raises(InvalidInputError, match="No token is left"):
        draw(sampler, [1, 2], logit_bias={0: -math.inf, 1: -math.inf})


@pytest.mark.parametrize("place", [1, 16, 32, 34])
def test_nan_hides_no_other_logit_and_is_reported_when_scored(sampler, place):
    logits = np.zeros(35, np.float32)
    logits[[0, place]] = 50, np.nan
    assert drawable(sampler, logits, temperature=0) == drawable(sampler, logits) == {0}
    with pytest.raises(ModelFileError, match="not finite"):
        sampler.score(logits, 0, 0)


@pytest.mark.parametrize("logits", [[np.nan] * 20, [0, np.inf], [-np.inf] * 3], ids=str)
def test_logits_with_no_finite_best_blame_the_weights(sampler, logits):
    with pytest.raises(ModelFileError, match="not finite"):
        draw(sampler, logits)


@pytest.mark.parametrize(("count", "spread"), [(41, 0), (203, 3), (203, 300), (151_669, 2)])
def test_logprobs_and_alternatives(sampler, count, spread):
    logits = noise(0, count, spread).round()
    true = logits.astype(np.float64) - np.logaddexp.reduce(logits.astype(np.float64))
    token = sampler.score(logits, 11, 100)
    ids, logprobs = zip(*token.alternatives, strict=True)
    assert (token.id, token.logprob) == (11, pytest.approx(true[11], abs=1e-4))
    assert list(ids) == sorted(range(count), key=lambda i: (-true[i], i))[:100]
    assert logprobs == pytest.approx(true[list(ids)], abs=1e-4)
    assert sampler.score(logits, 11, 0).alternatives == ()
