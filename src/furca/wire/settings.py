"""The settings that the protocols share, under nearly the same names."""

from typing import Any, cast

from furca.core.constraints import Constraint, Effort
from furca.core.sampling import Sampling, SamplingChanges
from furca.wire.fields import Fields, blaming

MAX_STOPS = 256
MAX_ALTERNATIVES = 100
MAX_TOKEN_ID = 2**31 - 1
"""The driver holds ids to the model's own vocabulary."""

_ALIASES = {"repeat_penalty": "repetition_penalty"}
SAMPLING_KEYS = (*SamplingChanges.__annotations__, *_ALIASES)

_EFFORTS: dict[str, Effort] = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


def read_sampling(fields: Fields) -> SamplingChanges:
    """Every protocol may give every setting, since clients of local servers expect to."""
    changes: dict[str, Any] = {}
    for key in filter(fields.has, SAMPLING_KEYS):
        name, value = _ALIASES.get(key, key), fields.get(key)
        if name == "logit_bias":
            value = _token_keys(fields, key)
        elif name == "top_k":
            # Other servers spell "no limit" as -1.
            value = max(fields.whole(key, -1) or 0, 0)
        with blaming(fields.at(key), name):
            changes[name] = getattr(Sampling().changed({name: value}, MAX_TOKEN_ID + 1), name)
    return cast(SamplingChanges, changes)


def read_stop(fields: Fields, key: str = "stop") -> tuple[str, ...]:
    return tuple(filter(None, fields.texts(key, MAX_STOPS)))


def read_effort(fields: Fields, key: str) -> Effort | None:
    return _EFFORTS.get(fields.word(key, _EFFORTS, ""))


def read_format(fields: Fields) -> Constraint | None:
    """An object such as `response_format`."""
    kind = fields.word("type", ("text", "json_object", "json_schema"), "text")
    if kind == "text":
        return None
    fields = fields.unwrapped("json_schema")
    if kind == "json_object" and not fields.has("schema"):
        return any_object(fields.place)
    fields.require("schema")
    return Constraint("schema", fields.json("schema"), fields.at("schema"))


def any_object(place: str) -> Constraint:
    return Constraint("schema", {"type": "object"}, place)


def _token_keys(fields: Fields, key: str) -> dict[int, object]:
    biases = fields.child(key).values
    if not all(token.isdecimal() and len(token) <= 10 for token in biases):
        raise fields.error(key, "must have token ids as its keys.")
    return {int(token): bias for token, bias in biases.items()}
