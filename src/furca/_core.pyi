"""The C core. Memory is passed as buffers; anything that does not fit raises ValueError."""

from typing import Any, NewType, TypeAlias

from numpy.typing import NDArray
from typing_extensions import Buffer

Program = NewType("Program", object)
_Memory: TypeAlias = Buffer | NDArray[Any]

BLOCK: int
PANEL: int
PAGE_TOKENS: int
MAX_HEAD_SIZE: int
MAX_GROUP: int
MAX_THREADS: int
MAX_VOCABULARY: int

def instruction_sets() -> list[str]:
    """Those that this processor can run, best first."""

def packed_bytes(format: int, channels: int, inputs: int, /) -> int: ...
def pack(
    isa: str,
    threads: int,
    format: int,
    floats: _Memory,
    first_channel: int,
    matrix: _Memory,
    channels: int,
    inputs: int,
    /,
) -> None:
    """Quantise rows of `inputs` floats into their place in a packed matrix."""

def create_program(
    isa: str,
    threads: int,
    ops: _Memory,
    widths: _Memory,
    weights: _Memory,
    pages: _Memory,
    page_bytes: int,
    max_rows: int,
    window_pages: _Memory = ...,
    window_page_bytes: int = 0,
    cells: _Memory = ...,
    cell_bytes: int = 0,
    /,
) -> Program: ...
def run(
    program: Program,
    tokens: _Memory,
    spans: _Memory,
    places: _Memory,
    output: _Memory,
    taps: _Memory = ...,
    values: _Memory = ...,
    first_op: int = 0,
    /,
) -> None:
    """Run one step, with the GIL released."""

def draw(
    isa: str,
    logits: _Memory,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    max_surprise: float,
    random: int,
    /,
) -> tuple[int, float] | None:
    """The token and its surprise in bits, or None if no token can be drawn."""

def log_normalizer(isa: str, logits: _Memory, /) -> float: ...
