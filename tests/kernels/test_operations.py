import numpy as np
import pytest

from furca import _core
from furca.backends.native.values import Format
from tests.backends.support import assert_same_bits
from tests.kernels.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_operation_is_right_and_the_same_on_every_instruction_set(name):
    plain, true, allowed = CASES[name]("portable")
    assert (np.abs(plain - true) <= allowed).all()
    for isa in _core.instruction_sets()[:-1]:
        assert_same_bits(CASES[name](isa)[0], plain)


@pytest.mark.parametrize("matrix_format", Format)
def test_packing_in_parts_gives_the_same_bytes_over_whatever_was_there(matrix_format):
    matrix = np.random.default_rng(0).standard_normal((100, 64), np.float32)
    size_bytes = _core.packed_bytes(matrix_format, 100, 64)
    whole = bytearray(size_bytes)
    _core.pack("portable", 1, matrix_format, matrix, 0, whole, 100, 64)
    for isa in _core.instruction_sets():
        parts = bytearray(b"\xff" * size_bytes)
        for start, stop in [(96, 100), (0, 32), (32, 96)]:
            _core.pack(isa, 3, matrix_format, matrix[start:stop], start, parts, 100, 64)
        assert parts == whole
