"""Small random changes to JSON values, texts and bytes."""

from tests.wire.test_any_body import AWKWARD, places, replaced

_EDGES = [2, 255, 256, 257, 2**16, 2**31 - 1, 2**31, 2**32, 2**63, 2**64, -(2**63), 1e-320, 1e308]
_ODD = [*AWKWARD, *_EDGES, False, 1, "\0", "é😀", "a" * 5000, "../x", "{{", "<|im_end|>"]


def mutated(value, rng, donors=()):
    """`value` with one to three changes. `donors` are more values to take parts from."""
    for _ in range(rng.choice((1, 1, 2, 3))):
        place = _some_place(value, rng)
        value = replaced(value, place, _changed(_at(value, place), rng, [value, *donors]))
    return value


def _some_place(value, rng):
    """By a walk from the root, so that a long list does not draw every change."""
    place = ()
    while isinstance(value, dict | list) and value and rng.random() < (0.8 if place else 0.98):
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        place, value = (*place, key), value[key]
    return place


def _at(value, place):
    for key in place:
        value = value[key]
    return value


def _changed(value, rng, donors):
    draw = rng.random()
    if draw < 0.35:
        return rng.choice(_ODD)
    if draw < 0.45:
        donor = rng.choice(donors)
        return _at(donor, _some_place(donor, rng))
    if draw < 0.5:
        for _ in range(rng.choice((1, 1, 150))):
            value = rng.choice(([value], {"items": value}))
        return value
    match value:
        case bool():
            return not value
        case int() | float() if abs(value) < 2**64:
            return rng.choice((value + 1, value - 1, -value, value * 2, value // 2, float(value)))
        case str():
            return spliced(value, rng, ['"', "\\", "{", "(", "*", "\n", " "])
        case list() if value:
            return rng.choice((value[1:], value[:-1], value * 2, value[::-1], value[:1]))
        case dict() if value and rng.random() < 0.5:
            gone = rng.choice(list(value))
            return {key: each for key, each in value.items() if key != gone}
        case dict():
            keyed = [(place[-1], each) for place, each in places(rng.choice(donors)) if place]
            named = [pair for pair in keyed if isinstance(pair[0], str)]
            return value | dict([rng.choice(named or [("extra", 1)])])
    return rng.choice(_ODD)


def spliced(data, rng, pieces):
    """A text or bytes with a span removed, repeated or overwritten, or a piece put in."""
    start = rng.randrange(len(data) + 1)
    stop = min(start + rng.choice((0, 1, 1, 4, 20, len(data))), len(data))
    piece = rng.choice(pieces)
    middle = rng.choice((data[:0], data[start:stop] * 2, piece, piece + data[start:stop]))
    if rng.random() < 0.4:
        return data[:start] + piece + data[start + len(piece) :]
    return data[:start] + middle + data[stop:]


def damaged(data, rng):
    return spliced(data, rng, [b"\0", b"\xff", b"\xff" * 4, b"\0" * 8, rng.randbytes(1)])
