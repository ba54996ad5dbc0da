"""The plan for memory and GPUs, which needs no llama.cpp."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from furca.backends.llamacpp import binding, memory
from furca.core.errors import InvalidInputError, MemoryLimitError, UnsupportedError

GB = 1000**3
MODEL = SimpleNamespace(layers=39, weight_bytes=20 * GB)


def with_gpus(monkeypatch, *free_gb):
    monkeypatch.setattr(binding, "gpus", lambda: [binding.Gpu("a GPU", n * GB) for n in free_gb])


@pytest.mark.parametrize(
    ("free_gb", "layers"), [((), 0), ((1,), 0), ((12,), 20), ((24,), 40), ((12, 13), 40)]
)
def test_as_many_layers_as_fit_go_on_the_gpus_and_leave_room(monkeypatch, free_gb, layers):
    with_gpus(monkeypatch, *free_gb)
    monkeypatch.setattr(memory, "available_memory", lambda: 64 * GB)
    assert memory.gpu_layers(MODEL) in (layers, layers - 1)
    room = memory.room_for_state("it", MODEL, layers, 0)
    assert 1.9 * GB < room < (44 if not layers else 4) * GB


def test_the_number_of_layers_can_be_set(monkeypatch):
    with_gpus(monkeypatch, 2)
    for text, layers in (("0", 0), ("7", 7), ("999", 40)):
        monkeypatch.setenv("FURCA_GPU_LAYERS", text)
        assert memory.gpu_layers(MODEL) == layers
    with_gpus(monkeypatch)
    with pytest.raises(UnsupportedError, match="finds no GPU"):
        memory.gpu_layers(MODEL)
    monkeypatch.setenv("FURCA_GPU_LAYERS", "all")
    with pytest.raises(InvalidInputError, match="whole number"):
        memory.gpu_layers(MODEL)


@given(
    sizes=st.sampled_from(
        [(200_000, 0, 0), (12_000, 50_000_000, 0), (80_000, 400_000_000, 1024), (0, 3_000_000, 0)]
    ),
    context=st.none() | st.integers(2, 131_072),
    limit=st.none() | st.integers(1, 40 * GB),
    room=st.integers(0, 80 * GB),
)
def test_a_plan_stays_within_memory_and_a_lone_sequence_can_fill_its_context(
    sizes, context, limit, room
):
    options = {"context": context, "memory": limit, "room_bytes": room, "batch_tokens": 128}
    try:
        pools = memory.plan_pools("it", memory.Sizes(*sizes), longest_context=131_072, **options)
    except MemoryLimitError:
        assert min(room, limit or room) < 131_072 * sizes[0] + 12 * sizes[1] or (limit or 0) > room
        return
    allocated = pools.cells * sizes[0] + (pools.lines + 1 + pools.tails) * sizes[1]
    assert allocated <= (limit or room)
    assert pools.context == (context or pools.context)
    assert pools.charge(pools.context, 1, 1) <= pools.capacity_bytes
    assert pools.charge(0, pools.lines - 1, 0) <= pools.capacity_bytes
    assert pools.charge(0, pools.lines, 0) > pools.capacity_bytes
