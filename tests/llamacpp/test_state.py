"""The engine's shortcuts on each kind of llama.cpp state, against a plain reading."""

import pytest

import furca
from furca.core.errors import UnsupportedError
from tests import tiny
from tests.llamacpp.near import assert_as_scored, load

pytestmark = pytest.mark.full

PROMPT = tiny.tokens(700)
SETTINGS = {"max_tokens": 12, "ignore_eos": True, "temperature": 1.0}


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FURCA_HOME", str(tmp_path / "home"))


@pytest.fixture
def model(each_kind):
    with load(each_kind, context=1024) as model:
        yield model


def test_it_declares_what_it_cannot_promise(model, each_kind):
    abilities = model.abilities
    assert (abilities.exact, abilities.observable, abilities.images) == (False, False, False)
    assert abilities.rewindable == (each_kind.stem == "full")
    with pytest.raises(UnsupportedError):
        model.start([1], capture=[furca.Capture("layers.0.residual")])


def test_forks_diverge_in_one_batch_and_leave_nothing_behind(model):
    parent = model.start(PROMPT, seed=0, **SETTINGS)
    for _ in range(4):
        parent.step()
    with parent.snapshot() as snapshot:
        forks = model.run([parent, *(snapshot.fork(seed=seed) for seed in range(1, 5))])
        late = snapshot.fork(seed=9).run()
    assert len({tuple(fork.tokens) for fork in forks}) == 5
    assert late.usage.cached_tokens == len(PROMPT)
    for generation in (*forks, late):
        assert_as_scored(model, generation, PROMPT)
    model.clear_cache()
    assert model.memory().used_bytes == 0


def test_a_chat_reads_only_its_last_turn_again(model):
    messages, read = [{"role": "system", "content": "Be brief. " * 10}], 0
    for turn in range(5):
        messages.append({"role": "user", "content": f"Question {turn}. " * 6})
        usage = model.start(messages, seed=turn, **SETTINGS).run().usage
        assert read - 16 <= usage.cached_tokens < usage.input_tokens
        read = usage.input_tokens
        messages.append({"role": "assistant", "content": "Not what the model said."})


def test_a_saved_snapshot_resumes_from_its_state(each_kind, tmp_path):
    with load(each_kind, context=1024) as first:
        generation = first.start(PROMPT, seed=1, **SETTINGS)
        generation.step()
        snapshot = generation.snapshot()
        generation.run()
        snapshot.save(tmp_path / "turn.furca", state=True)
    with load(each_kind, context=1024) as second:
        resumed = second.load_generation(tmp_path / "turn.furca").run()
        assert resumed.usage.cached_tokens == len(PROMPT)
        assert_as_scored(second, resumed, PROMPT)


def test_the_disk_cache_outlasts_the_model(each_kind):
    with load(each_kind, context=1024, disk_cache=True) as first:
        first.start(PROMPT, **SETTINGS).run()
    prompt = PROMPT[:600] + tiny.tokens(20, salt=1)
    with load(each_kind, context=1024, disk_cache=True) as second:
        generation = second.start(prompt, seed=1, **SETTINGS).run()
        assert generation.usage.cached_tokens >= 512
        assert_as_scored(second, generation, prompt)


def test_more_generations_than_llama_cpp_has_sequences_all_finish(model):
    prompts = [PROMPT[:30] + tiny.tokens(5, salt) for salt in range(1, 150)]
    batch = model.run(model.start(prompt, seed=2, **SETTINGS) for prompt in prompts)
    assert any(generation.usage.evicted_cache for generation in batch)
    for prompt, generation in zip(prompts, batch, strict=True):
        assert_as_scored(model, generation, prompt)


def test_more_tokens_than_it_has_cells_all_finish_and_each_can_fill_the_context(model):
    prompts = [tiny.tokens(1012, salt) for salt in range(10)]
    batch = model.run(model.start(prompt, seed=3, **SETTINGS) for prompt in prompts)
    assert any(generation.usage.evicted_cache for generation in batch)
    for prompt, generation in zip(prompts, batch, strict=True):
        assert len(generation.tokens) == 12
        assert_as_scored(model, generation, prompt)


def test_hundreds_of_snapshots_need_no_sequences(model):
    generation = model.start(PROMPT[:40], seed=4, **SETTINGS | {"max_tokens": 300})
    snapshots = []
    for _ in range(290):
        generation.step()
        snapshots.append(generation.snapshot())
    for snapshot in snapshots[::97]:
        assert_as_scored(model, snapshot.fork(seed=5).run(), PROMPT[:40])
