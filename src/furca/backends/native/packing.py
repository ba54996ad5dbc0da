"""Quantises a checkpoint once, keeps the result on disk, and maps it.

A packed file is the weights as the program lays them out, then the checkpoint's digest, then a
checksum of all that. Its name holds a hash of whatever decides its content, so a changed
checkpoint, config or numerics version simply finds no file.
"""

import contextlib
import hashlib
import itertools
import mmap
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from furca import _core
from furca.backends.native.memory import memory_errors
from furca.backends.native.program import Program
from furca.backends.native.values import Tensor
from furca.core.errors import ModelFileError, StorageError
from furca.core.progress import Progress
from furca.store.atomic import atomic_write, require_space, storage_errors
from furca.store.models import LocalModel, packed_dir
from furca.store.safetensors import Checkpoint

_FORMAT_VERSION = 1
_DIGEST_BYTES = 32
_CHECKSUM_BYTES = 16

# Half-precision scales reach 65,504; no trained weight comes near.
_LARGEST_WEIGHT = 65504


def packed_path(model: LocalModel, checkpoint: Checkpoint, program: Program, quant: str) -> Path:
    recipe = f"{_FORMAT_VERSION} {checkpoint.fingerprint()} {program.digest}"
    return packed_dir(model) / f"{quant}-{hashlib.sha256(recipe.encode()).hexdigest()[:24]}.pack"


def check_tensors(
    model: LocalModel, program: Program, checkpoint: Checkpoint, is_spare: Callable[[str], bool]
) -> None:
    needed: dict[str, tuple[int, ...]] = {}
    for tensor in program.offsets:
        if tensor.constant is None:
            needed |= tensor.source.needs(checkpoint.shapes)
    remedy = "The weights do not belong to this config.json; download the model again."
    for name, shape in needed.items():
        if name not in checkpoint.shapes:
            raise ModelFileError(f"{model.name} lacks the tensor {name}. {remedy}")
        if checkpoint.shapes[name] != shape:
            raise ModelFileError(
                f"{name} of {model.name} has the shape {list(checkpoint.shapes[name])}, "
                f"not {list(shape)}. {remedy}"
            )
    for name in checkpoint.shapes:
        if name not in needed and not is_spare(name):
            raise ModelFileError(f"{model.name} has a tensor {name} that nothing uses. {remedy}")


@dataclass(frozen=True)
class PackedWeights:
    memory: memoryview
    checkpoint_digest: str


@dataclass(frozen=True, kw_only=True)
class Packer:
    model: LocalModel
    checkpoint: Checkpoint
    program: Program
    quant: str
    isa: str
    threads: int
    progress: Progress | None
    known_digest: str | None = None
    """The checkpoint's, if another program of it has been packed."""

    def weights(self) -> PackedWeights:
        path = packed_path(self.model, self.checkpoint, self.program, self.quant)
        return self._open(path) or self._pack(path)

    @property
    def _file_bytes(self) -> int:
        return self.program.weight_bytes + _DIGEST_BYTES + _CHECKSUM_BYTES

    def _open(self, path: Path) -> PackedWeights | None:
        """None if the file is missing or damaged. Checking it also brings it into memory."""
        try:
            with path.open("rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)
        except (OSError, ValueError):
            return None
        with contextlib.suppress(AttributeError, OSError):
            mapped.madvise(mmap.MADV_HUGEPAGE)
        content = memoryview(mapped)
        body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        if len(content) != self._file_bytes or xxhash.xxh3_128_digest(body) != checksum:
            return None
        return PackedWeights(body[:-_DIGEST_BYTES], body[-_DIGEST_BYTES:].hex())

    def _pack(self, path: Path) -> PackedWeights:
        from filelock import FileLock  # slow to import, and only a first load needs it

        with storage_errors("write", path), FileLock(path.with_name(f"{self.quant}.lock")):
            if packed_meanwhile := self._open(path):
                return packed_meanwhile
            for stale in path.parent.glob(f"{self.quant}-*.pack"):
                stale.unlink(missing_ok=True)
            require_space(path.parent, self._file_bytes, f"Packing {self.model.name}")
            with memory_errors(self.threads):
                self._write(path)
            weights = self._open(path)
        if weights is None:
            raise StorageError(f"{path} cannot be read back. Set FURCA_HOME to another disk.")
        return weights

    def _write(self, path: Path) -> None:
        checksum = xxhash.xxh3_128()
        digest = bytes.fromhex(self.known_digest or self.checkpoint.digest(self.progress))
        with atomic_write(path) as stream:
            for piece in itertools.chain(map(self._packed, self.program.offsets), [digest]):
                checksum.update(piece)
                stream.write(piece)
                if self.progress:
                    self.progress("Packing", stream.tell(), self._file_bytes - _CHECKSUM_BYTES)
            stream.write(checksum.digest())
        # What was just written is cached in small pages. Read back, it can get huge ones.
        with contextlib.suppress(AttributeError, OSError), path.open("rb") as written:
            os.posix_fadvise(written.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _packed(self, tensor: Tensor) -> bytes | bytearray:
        if tensor.format is None:
            floats = tensor.constant or b"".join(each.tobytes() for each in self._pieces(tensor))
            return floats.ljust(tensor.packed_bytes, b"\0")
        (channels, inputs), start = tensor.shape, 0
        matrix = bytearray(tensor.packed_bytes)
        for rows in self._pieces(tensor):
            _core.pack(self.isa, self.threads, tensor.format, rows, start, matrix, channels, inputs)
            start += len(rows)
        return matrix

    def _pieces(self, tensor: Tensor) -> Iterator[NDArray[np.float32]]:
        for floats in tensor.source.pieces(self.checkpoint):
            if not -_LARGEST_WEIGHT <= floats.min() <= floats.max() <= _LARGEST_WEIGHT:
                raise ModelFileError(
                    f"{tensor.name} of {self.model.name} holds NaN, infinite or huge values. "
                    "Download or convert the model again."
                )
            yield np.ascontiguousarray(floats)
