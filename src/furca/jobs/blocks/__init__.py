"""Code blocks: Python scripts and WebAssembly modules that act only through commands."""

from pathlib import Path
from typing import Any, Protocol

from furca.jobs.blocks.context import BlockContext, BlockLimits
from furca.jobs.errors import JobError

__all__ = ["Block", "BlockContext", "BlockLimits", "load_block"]


class Block(Protocol):
    """Code that has been checked. Any number of threads may run it at once."""

    digest: str
    """The SHA-256 of its file, in hex."""

    def run(self, context: BlockContext) -> Any:
        """Run it afresh for one item, and return its JSON result or raise `JobError`.

        It returns only when the block and its inference have stopped.
        """

    def close(self) -> None:
        """End its idle worker processes. Loading starts none that stay, and it can run again."""


def load_block(path: Path) -> Block:
    """Read and check a `.py`, `.wasm` or `.wat` file, running none of it.

    Raises `JobError`: "invalid_spec", or "unsupported" if a library is missing.
    """
    raise JobError("unsupported", f"Cannot run {path}: code blocks are not available.")
