"""What snapshots and forks cost, and the limits on them."""

from dataclasses import dataclass, fields

from furca.core.checks import whole_number


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on a model's snapshots and forks together. None is no limit."""

    snapshots: int | None = None
    branches: int | None = None
    """Forks that have not ended."""
    retained_bytes: int | None = None
    """What snapshots and branches kept alive when made, each in full though they share pages."""
    copied_bytes: int | None = None
    """All that snapshots, forks and restores have ever copied. It is never given back."""

    def __post_init__(self) -> None:
        for limit in fields(self):
            if (value := getattr(self, limit.name)) is not None:
                whole_number(limit.name, value, 0)


@dataclass(frozen=True, kw_only=True)
class Cost:
    """An amount of each thing that a `Budget` limits."""

    snapshots: int = 0
    branches: int = 0
    retained_bytes: int = 0
    copied_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """None means that the backend does not know."""

    snapshot: Cost | None
    fork: Cost | None
    growth_bytes: int | None
    """The most that memory in use can rise over the predictions asked about."""
    input_tokens: int
    """The most tokens that the model reads for them, pending input included once."""
    capture_bytes: int = 0
    """The most that they capture."""


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    capacity_bytes: int
    used_bytes: int
    """By generations, snapshots and the prefix cache together."""
    budget_used: Cost
