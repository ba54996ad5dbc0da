"""The child of `trial.amx_crashes`: one small product on llama.cpp's AMX kernels."""

import ctypes
import resource
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

_F32, _Q8_0 = 0, 8
_SIDE = 32


class _Arena(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def multiply(library: str) -> None:
    api = ctypes.CDLL(library)

    def call(name: str, *arguments: Any) -> c_void_p:
        return c_void_p(ctypes.CFUNCTYPE(c_void_p, *map(type, arguments))((name, api))(*arguments))

    def matrix(arena: c_void_p, kind: int) -> c_void_p:
        return call("ggml_new_tensor_2d", arena, c_int(kind), c_int64(_SIDE), c_int64(_SIDE))

    api.llama_backend_init()
    registry = call("ggml_backend_cpu_reg")
    name = c_char_p(b"ggml_backend_dev_get_extra_bufts")
    address = call("ggml_backend_reg_get_proc_address", registry, name).value or 0
    layouts = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(None)
    if not layouts[0]:
        return
    described, held = (call("ggml_init", _Arena(1 << 20, None, bare)) for bare in (True, False))
    weights = matrix(described, _Q8_0)
    # AMX's layout comes first, wherever the system allows it.
    call("ggml_backend_alloc_ctx_tensors_from_buft", described, c_void_p(layouts[0]))
    graph = call("ggml_new_graph", held)
    product = call("ggml_mul_mat", held, weights, matrix(held, _F32))
    call("ggml_build_forward_expand", graph, product)
    call("ggml_graph_compute_with_ctx", held, graph, c_int(1))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    multiply(sys.argv[1])
