"""Random control of many generations, in short memory, against the same without drafts."""

import random

import pytest

import furca
from tests import tiny
from tests.families import write_family
from tests.runtime.speculating import assert_holds_nothing, outcome


def play(model, seed):
    rng = random.Random(seed)
    asked = [
        (tiny.tokens(rng.choice([5, 31, 70, 480]), salt=rng.randrange(2)), rng.randint(20, 110))
        for _ in range(5)
    ]
    generations = [
        model.start(prompt, max_tokens=most, seed=1, temperature=0.5, ignore_eos=True)
        for prompt, most in asked * 2
    ]
    for _ in range(60):
        generation, action = rng.choice(generations), rng.randrange(10)
        if action == 0 and not generation.finish_reason:
            generation.force(rng.randrange(200))
        with generation.snapshot() as snapshot:
            for _ in range(rng.randint(1, 15)):
                generation.step()
            if action == 1:
                generations.append(snapshot.fork())
            elif action == 2:
                generation.restore(snapshot)
    return model.run(generations)


@pytest.mark.full
@pytest.mark.parametrize("family", ["qwen3_moe", "gemma3", "qwen3_5"])
def test_nothing_differs_from_the_plain_run(family, tmp_path, clock):
    folder = write_family(tmp_path, family)
    with furca.load(folder, threads=1, memory="50MB", speculate=False) as plain:
        longest = plain.start(tiny.tokens(500)).estimate(120).growth_bytes
        for seed, share in enumerate([1.2, 1.2, 1.6, 1.6, 3, 3, 10, 10]):
            options = {"memory": int(longest * share), "speculate": plain if seed % 2 else True}
            with clock.watch(furca.load(folder, threads=1, context=620, **options)) as model:
                generations = play(model, seed)
                assert list(map(outcome, generations)) == list(map(outcome, play(plain, seed)))
                assert any(each.usage.accepted_tokens for each in generations)
                assert_holds_nothing(model)
        assert_holds_nothing(plain)
