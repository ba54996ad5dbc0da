"""Captures and interventions as JSON, for snapshot files and HTTP.

Each is an object of its fields. Transforms and interventions add a `type`, a schedule may be a
list of predictions, and a slice is `[start, stop]` or `[start, stop, step]`. A null field is one
left out.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from furca.core.captures import TRANSFORMS, Capture, CaptureBudget
from furca.core.checks import known_names
from furca.core.errors import InvalidInputError
from furca.core.interventions import INTERVENTIONS, Intervention
from furca.core.schedule import Schedule

T = TypeVar("T")

_TYPE_NAMES = {kind: name for name, kind in (*TRANSFORMS.items(), *INTERVENTIONS.items())}


def to_data(value: Any) -> Any:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {name: to_data(each) for name, each in vars(value).items()}
    kind: Any = type(value)
    return fields | {"type": _TYPE_NAMES[kind]} if kind in _TYPE_NAMES else fields


def capture_from(data: object) -> Capture:
    fields = _fields(data, "A capture")
    if isinstance(fields.get("transform"), Mapping):
        fields["transform"] = _tagged(fields["transform"], "transform", TRANSFORMS)
    return _built(Capture, fields)


def intervention_from(data: object) -> Intervention:
    intervention: Intervention = _tagged(data, "intervention", INTERVENTIONS)
    return intervention


def budget_from(data: object) -> CaptureBudget:
    return _built(CaptureBudget, _fields(data, "A capture budget"))


def _tagged(data: object, what: str, kinds: Mapping[str, Any]) -> Any:
    fields = _fields(data, f"Each {what}")
    name = str(fields.pop("type", None))
    known_names(f"type of {what}", [name], kinds)
    return _built(kinds[name], fields)


def _fields(data: object, what: str) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise InvalidInputError(f"{what} must be an object.")
    return dict(data)


def _built(kind: type[T], fields: dict[str, Any]) -> T:
    if isinstance(fields.get("predictions"), Mapping):
        fields["predictions"] = _built(Schedule, dict(fields["predictions"]))
    for name in ("features", "prompt"):
        if isinstance(ends := fields.get(name), list) and len(ends) in (2, 3):
            fields[name] = slice(*ends)
    described: Any = kind
    known = {field.name: field for field in dataclasses.fields(described)}
    known_names(f"field of {kind.__name__}", fields, known)
    fields = {name: value for name, value in fields.items() if value is not None}
    for name, field in known.items():
        if name not in fields and field.default is field.default_factory is dataclasses.MISSING:
            raise InvalidInputError(f"{kind.__name__} needs the field {name}.")
    return kind(**fields)
