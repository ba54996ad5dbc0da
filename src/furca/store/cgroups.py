"""The limits that Linux control groups, version 1 or 2, put on this process.

A group is bound by its ancestors' limits too, so each level is read.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

# The files of the limit and of the use, and the prefix of memory.stat's totals over a subtree.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# Version 1 spells "no limit" as a number close to 2**63.
_UNLIMITED_BYTES = 2**62


@dataclass(frozen=True)
class MemoryLimit:
    total_bytes: int
    available_bytes: int


def cpu_quotas(root: Path) -> Iterator[float]:
    """Each quota, in processors. `root` is the folder that holds `proc` and `sys`."""
    for group in _groups(root, "cpu"):
        words = read_words(group / "cpu.max") or (
            read_words(group / "cpu.cfs_quota_us") + read_words(group / "cpu.cfs_period_us")
        )
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield int(words[0]) / int(words[1])


def memory_limits(root: Path) -> Iterator[MemoryLimit]:
    for group in _groups(root, "memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            limit_bytes = _read_count(group / limit_file)
            if limit_bytes is not None and limit_bytes < _UNLIMITED_BYTES:
                used_bytes = _read_count(group / use_file) or 0
                held_bytes = max(used_bytes - _page_cache_bytes(group, prefix), 0)
                yield MemoryLimit(limit_bytes, max(limit_bytes - held_bytes, 0))


def read_words(path: Path) -> list[str]:
    """The words of a kernel file, or none where this system lacks it."""
    return _read(path).split()


def _groups(root: Path, controller: str) -> Iterator[Path]:
    memberships = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        if match := re.fullmatch(r"\d+:([^:]*):(.*)", line):
            if not match[1]:
                memberships["cgroup2"] = PurePosixPath(match[2])
            elif controller in match[1].split(","):
                memberships["cgroup"] = PurePosixPath(match[2])
    for line in _read(root / "proc/self/mountinfo").splitlines():
        match = re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)", line)
        if match is None or match[3] not in memberships:
            continue
        if match[3] == "cgroup" and controller not in match[4].split(","):
            continue
        # A container is often shown only its own subtree, under a path that names the host's.
        subtree, own = _unescape(match[1]), memberships[match[3]]
        below = own.relative_to(subtree) if own.is_relative_to(subtree) else PurePosixPath()
        mount = root / _unescape(match[2]).lstrip("/")
        yield from (mount / level for level in (below, *below.parents))


def _page_cache_bytes(group: Path, prefix: str) -> int:
    # These two lists leave out shared memory, which the kernel counts as cache but cannot drop.
    words = read_words(group / "memory.stat")
    counts = dict(zip(words[::2], words[1::2], strict=False))
    return sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _read_count(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdecimal() else None


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
