"""What the tests of captures and interventions share."""

from furca import Capture
from tests import tiny

PROMPT = tiny.tokens(300)  # several chunks
PER_LAYER = ("attention.output", "mlp.hidden", "mlp.output", "residual")
EVERYTHING = [
    Capture(name) for name in ("embeddings", *(f"layers.*.{p}" for p in PER_LAYER), "final_norm")
]


def start(model, prompt=PROMPT, **options):
    return model.start(prompt, **{"max_tokens": 12, "seed": 1, "ignore_eos": True} | options)


def bits(generation):
    return generation.tokens, generation.logprobs


def records_of(generation):
    return [
        (each.selection, each.point, each.prediction, each.position, each.value.tobytes())
        for each in generation.captures
    ]
