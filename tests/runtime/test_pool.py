import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import furca
from furca.runtime.pool import ModelPool


class Bench:
    """A pool of the models a, b and c, with a clock and a memory that the test sets."""

    def __init__(self):
        self.now, self.short, self.room, self.loads = 0.0, False, 3, []
        self.pool = ModelPool(60, clock=lambda: self.now, memory_is_short=lambda: self.short)
        for name in "abc":
            self.pool.add(name, lambda name=name: self._load(name))

    @property
    def loaded(self):
        return "".join(name for name in "abc" if self.pool.status(name))

    def touch(self, names, idle_seconds=None):
        for name in names:
            self.now += 1
            with self.pool.use(name, idle_seconds) as model:
                assert model.start("Hi").run().text == name
        return model

    def _load(self, name):
        if len(self.loaded) >= self.room:
            raise furca.MemoryLimitError("No room.")
        self.loads.append(name)
        return furca.testing.scripted(lambda _: name)


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.pool.close()


def test_a_model_loads_on_first_use_and_only_once_for_many_threads(bench):
    assert bench.loaded == ""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(bench.touch, "a" * 8))
    assert bench.loads == ["a"]


def test_an_idle_model_is_closed_and_comes_back(bench):
    model = bench.touch("a")
    bench.now += 59
    bench.pool.sweep()
    assert (bench.loaded, bench.pool.status("a").seconds_left) == ("a", 1)
    bench.now += 1
    bench.pool.sweep()
    assert bench.loaded == ""
    bench.touch("a")
    assert bench.loads == ["a", "a"]
    with pytest.raises(furca.EngineError):
        model.start("Hi")


def test_a_use_sets_how_long_the_model_stays(bench):
    bench.touch("a", idle_seconds=0)
    bench.touch("b", idle_seconds=float("inf"))
    bench.touch("c")
    assert bench.loaded == "bc"
    bench.now += 1e9
    bench.pool.sweep()
    assert bench.loaded == "b"


def test_a_model_in_use_is_never_unloaded(bench):
    bench.room = 1
    with bench.pool.use("a") as model:
        bench.now += 1e9
        bench.pool.sweep()
        bench.pool.unload("a")
        with pytest.raises(furca.MemoryLimitError, match="are using a, which stays loaded"):
            bench.touch("b")
        assert model.start("Hi").run().text == "a"
    bench.touch("b")
    assert bench.loaded == "b"


def test_the_least_recently_used_model_makes_room(bench):
    bench.room = 2
    bench.touch("abac")
    assert bench.loaded == "ac"


def test_short_memory_unloads_all_but_the_latest_model(bench):
    bench.touch("bca")
    bench.short = True
    for _ in range(4):
        bench.pool.sweep()
    assert bench.loaded == "a"


def test_a_slow_load_does_not_hold_up_a_loaded_model(bench):
    loading, finish = threading.Event(), threading.Event()

    def slow():
        loading.set()
        finish.wait()
        return furca.testing.scripted(lambda _: "d")

    bench.pool.add("d", slow)
    bench.touch("a")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(bench.touch, "d")
        loading.wait()
        bench.touch("a")
        finish.set()
        waiting.result()


def test_a_closed_pool_loads_nothing(bench):
    bench.touch("a")
    bench.pool.close()
    with pytest.raises(furca.EngineError):
        bench.touch("a")
