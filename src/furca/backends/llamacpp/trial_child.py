"""The child of `trial`. It imports neither Furca nor the binding, and so starts at once."""

import ctypes
import os
import resource
import sys
from ctypes import c_bool, c_char, c_char_p, c_int32, c_void_p

# Every byte that UTF-8 can hold is in one of these.
_CHARACTERS = (*range(0x801), *range(0x1000, 0x110000, 0x1000))


def read_vocabulary(library: str, settings: bytes, path: str) -> bool:
    """`settings` is a `llama_model_params` without pointers."""

    class Settings(ctypes.Structure):
        _fields_ = (("data", c_char * len(settings)),)

    api = ctypes.CDLL(library)
    load, vocabulary = api.llama_model_load_from_file, api.llama_model_get_vocab
    load.argtypes, load.restype = (c_char_p, Settings), c_void_p
    vocabulary.argtypes, vocabulary.restype = (c_void_p,), c_void_p
    api.llama_tokenize.argtypes = (c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool)
    api.llama_backend_init()
    model = load(os.fsencode(path), Settings.from_buffer_copy(settings))
    if model and api.llama_vocab_type(c_void_p(vocabulary(model))):
        text = " ".join(map(chr, _CHARACTERS)).encode()
        api.llama_tokenize(vocabulary(model), text, len(text), None, 0, False, True)
    return bool(model)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.exit(not read_vocabulary(sys.argv[1], bytes.fromhex(sys.argv[2]), sys.argv[3]))
