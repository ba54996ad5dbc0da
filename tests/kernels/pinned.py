"""A hash of all that the small models compute, which every machine must reproduce."""

import hashlib
import struct

from furca.backends.native.program import NUMERICS_VERSION
from furca.backends.seam import Work
from furca.core.sampling import Sampling
from furca.engine.sampler import Sampler
from tests import tiny
from tests.backends.support import native, read
from tests.families import write_family

# A change that alters a bit raises NUMERICS_VERSION and adds a row. Never edit a row: stored
# state of that version would be reused with other arithmetic.
_BY_VERSION = {
    1: {
        "q8": "baa074f78a003198d4ffd72eccfdd785",
        "q4": "958bc6e2ee20220a55db78e764399167",
        "bf16": "699d41b7501966b4469f1a99d159df9d",
    },
    2: {
        "q8": "f3abbe79b04d5bd1961c41f68774a87f",
        "q4": "b6a33b93c6eec8f0288c0625ce2a2b19",
        "bf16": "88820b1daf18a95c48b3defe5d7cde81",
        "qwen3_moe": "bf60090d43e7e422a41f206f3096f04a",
        "qwen3_5": "5111094ce40cc820a555aaee74860ebe",
        "qwen3_5_moe": "f6958fa2e2dfabcad50ac6afbe2e92c5",
        "gemma3": "b1680139a5b51182424c24f37c30b269",
        "gemma4": "811d2025f2f744c29086398671a2c896",
        "gemma4_moe": "119e2e4e8c13681b5632434a6a87b691",
        "gpt_oss": "c6fb18eeb9f5cc3e05509ed390329975",
    },
}
PINNED = _BY_VERSION[NUMERICS_VERSION]

_SETTINGS = [
    {"temperature": 0},
    {"temperature": 1.0},
    {"top_k": 5},
    {"top_p": 0.8},
    {"min_p": 0.1},
    {"mirostat": 2, "mirostat_tau": 3.0},
    {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.2},
    {"logit_bias": {3: 4.5, 260: 2.0}, "top_k": 40, "top_p": 0.9, "min_p": 0.02},
]


def model_hash(folder, quant, threads=2):
    """`folder` must be new, so that packing is part of the work."""
    backend = native(tiny.write_model(folder), quant, threads, memory_bytes=544 << 10)
    sampler, state, prompt = Sampler(), backend.open(), tiny.tokens(508)
    logits = read(backend, state, prompt, chunk=127)
    digest = hashlib.sha256(logits.tobytes())
    settings = [Sampling(seed=seed, **each) for seed, each in enumerate(_SETTINGS)]
    states = [backend.fork(state) for _ in settings]
    texts = [list(prompt) for _ in settings]
    rows, limits = [logits[-1]] * len(settings), [None] * len(settings)
    for count in range(8):
        for i, text in enumerate(texts):
            draw = sampler.draw(
                rows[i], settings[i], context=text, generated=count, mirostat_mu=limits[i]
            )
            limits[i] = draw.mirostat_mu
            text.append(draw.token)
            token = sampler.score(rows[i], draw.token, 2)
            for pair in [(token.id, token.logprob), *token.alternatives, (0, limits[i] or 0)]:
                digest.update(struct.pack("<qd", *pair))
        batch = [Work(each, text[-1:], 1) for each, text in zip(states, texts, strict=True)]
        # Alone, a sequence's attention is split between threads by segment.
        rows = [result[0] for result in backend.run(batch[:-1]) + backend.run(batch[-1:])]
        digest.update(b"".join(row.tobytes() for row in rows))
    return digest.hexdigest()[:32]


def family_hash(folder, family, quant="q8", threads=2):
    """A prompt past the window, and then two branches of it in one step."""
    backend = native(write_family(folder, family), quant, threads, memory_bytes=1 << 20)
    state = backend.open()
    logits = read(backend, state, tiny.tokens(77), chunk=70)
    branches = backend.run([Work(backend.fork(state), [1, 2, 3], 2), Work(state, [4], 1)])
    return hashlib.sha256(b"".join(rows.tobytes() for rows in [logits, *branches])).hexdigest()[:32]
