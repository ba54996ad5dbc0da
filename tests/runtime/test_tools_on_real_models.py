import json
from pathlib import Path

import jsonschema_rs
import pytest

import furca

pytestmark = pytest.mark.full

CASES = [
    json.loads(line)
    for name in ("tool_calls.jsonl", "more_tool_calls.jsonl")
    for line in (Path(__file__).parents[1] / "cases" / name).read_text().splitlines()
]
SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 40},
            "age": {"type": "integer", "minimum": 0, "maximum": 120},
            "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 3},
        },
        "required": ["name", "age", "pets"],
        "additionalProperties": False,
    },
    {
        "$defs": {"point": {"type": "array", "items": {"type": "number"}, "maxItems": 2}},
        "type": "object",
        "properties": {
            "home": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]},
            "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
            "born": {"type": "string", "format": "date"},
        },
        "required": ["code", "born"],
        "additionalProperties": False,
    },
]


def finished(model, start, count=100):
    """The first `count` seeded generations that end before their limit."""
    batch = model.run(start(seed) for seed in range(count + count // 5))
    ended = [generation for generation in batch if generation.finish_reason != "length"]
    assert len(ended) >= count
    return ended


def test_the_default_model_calls_the_right_tool_or_none(smol_1_7b):
    with furca.load(smol_1_7b) as model:
        generations = model.run(
            model.start(
                case["messages"],
                tools=case["tools"],
                tool_choice=case["tool_choice"],
                temperature=0,
                max_tokens=60,
            )
            for case in CASES
        )
    wrong = []
    for case, generation in zip(CASES, generations, strict=True):
        made = [{"name": call.name, "arguments": call.arguments} for call in generation.tool_calls]
        answered = case["want"] or (generation.text and not generation.unparsed)
        if made != ([case["want"]] if case["want"] else []) or not answered:
            wrong.append((case["messages"], generation.text, made))
    assert len(CASES) >= 26
    assert len(wrong) <= len(CASES) // 10, wrong


def test_forced_calls_of_the_smallest_model_are_all_valid(smol_135m):
    def start(seed):
        case = CASES[seed % len(CASES)]
        return model.start(
            case["messages"],
            tools=case["tools"],
            tool_choice="required",
            guardrails=False,
            seed=seed,
            max_tokens=200,
        )

    with furca.load(smol_135m) as model:
        for generation in finished(model, start):
            tools = CASES[generation.usage.seed % len(CASES)]["tools"]
            schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
            assert generation.finish_reason == "tool_calls"
            assert (generation.text, generation.unparsed) == ("", [])
            for call in generation.tool_calls:
                jsonschema_rs.validate(schemas[call.name], call.arguments)


def test_structured_replies_of_the_smallest_model_are_all_valid(smol_135m):
    def start(seed):
        prompt = "Describe an invented person as JSON."
        return model.start(prompt, schema=SCHEMAS[seed % 2], seed=seed, max_tokens=120)

    with furca.load(smol_135m) as model:
        for generation in finished(model, start):
            schema = SCHEMAS[generation.usage.seed % 2]
            jsonschema_rs.validate(schema, json.loads(generation.text), validate_formats=True)
