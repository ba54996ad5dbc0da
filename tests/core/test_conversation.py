import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from furca.core.conversation import parse_messages, parse_tools
from furca.core.errors import InvalidInputError
from furca.core.message_data import message_to_dict, tool_to_dict
from furca.core.messages import Message, Tool, ToolCall

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
texts = st.text(max_size=8)
names = st.text("abc_.é", min_size=1, max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values, max_size=3)


def calling(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_openai_shapes_become_messages():
    parts = [{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}]
    assert parse_messages(
        [
            {"role": "developer", "content": parts},
            Message("user", "hi"),
            {**calling('{"k": 1}'), "reasoning_content": "hm"},
            {"role": "tool", "tool_call_id": "c", "content": "2"},
        ]
    ) == (
        Message("system", "ab"),
        Message("user", "hi"),
        Message("assistant", "", "hm", (ToolCall("c", "f", {"k": 1}),)),
        Message("tool", "2", tool_call_id="c"),
    )


@pytest.mark.parametrize("arguments", [None, "", "{}", {}])
def test_a_call_may_have_no_arguments(arguments):
    assert parse_messages([calling(arguments)])[0].tool_calls == (ToolCall("c", "f", {}),)


@pytest.mark.parametrize(
    "text",
    ['{"bay":', "[1]", "null", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', "[" * 5000],
    ids=lambda text: text[:16],
)
def test_broken_arguments_are_kept(text):
    (message,) = parse_messages([calling(text)])
    assert list(message.tool_calls[0].arguments.values()) == [text]
    assert message_to_dict(message)["tool_calls"][0]["function"]["arguments"] == text
    assert parse_messages([message]) == (message,)


@seeded
@given(texts, texts, st.lists(st.builds(ToolCall, texts, names, objects, st.none() | texts)))
def test_messages_survive_a_file(content, reasoning, calls):
    messages = (
        Message("assistant", content, reasoning, tuple(calls), name=content),
        Message("tool", content, tool_call_id=reasoning),
    )
    assert parse_messages(json.loads(json.dumps([*map(message_to_dict, messages)]))) == messages


@seeded
@given(st.builds(Tool, names, texts, objects))
def test_tools_survive_a_file_wrapped_or_flat(tool):
    stored = json.loads(json.dumps(tool_to_dict(tool)))
    assert parse_tools([stored]) == parse_tools([stored["function"]]) == (tool,)


def test_later_edits_do_not_reach_a_parsed_tool():
    schema = {"required": ["a"]}
    (tool,) = parse_tools([Tool("f", parameters=schema)])
    schema["required"].clear()
    assert tool.parameters == {"required": ["a"]}


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ("hello", "messages[1] "),
        ({"content": "x"}, "messages[1].role"),
        ({"role": ["user"]}, "messages[1].role"),
        (Message("robot"), "messages[1].role"),
        ({"role": "user", "content": 3}, "messages[1].content"),
        ({"role": "user", "content": "a\ud800"}, "messages[1].content"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "messages[1].content[0]"),
        ({"role": "user", "content": [{"type": "text"}]}, "messages[1].content[0].text"),
        ({**calling("{}"), "role": "user"}, "messages[1].tool_calls"),
        ({"role": "assistant", "tool_calls": {}}, "messages[1].tool_calls"),
        ({"role": "assistant", "function_call": {}}, "messages[1].function_call"),
        (calling(3), "messages[1].tool_calls[0].function.arguments"),
        (calling({"a": [b""]}), "messages[1].tool_calls[0].function.arguments.a[0]"),
    ],
)
def test_a_bad_message_is_named(message, place):
    with pytest.raises(InvalidInputError, match=re.escape(place)):
        parse_messages([Message("user"), message])


@pytest.mark.parametrize("messages", [[], "hi", None, {"role": "user"}])
def test_messages_must_be_a_list_with_something_in_it(messages):
    with pytest.raises(InvalidInputError, match="messages"):
        parse_messages(messages)


def test_bad_tools_are_named():
    cycle = {}
    cycle["a"] = cycle
    for tool, problem in [
        ({"name": "f"}, "tools[1] repeats"),
        ({"type": "web_search"}, "tools[1].type"),
        ({"function": {"name": " "}}, "tools[1].function.name"),
        ({"name": "g", "parameters": []}, "tools[1].parameters"),
        ({"name": "g", "parameters": {1: 2}}, "key of tools[1].parameters"),
        ({"name": "g", "parameters": cycle}, "nested"),
    ]:
        with pytest.raises(InvalidInputError, match=re.escape(problem)):
            parse_tools([Tool("f"), tool])


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["content", "tool_calls", "reasoning", "name", "function", "type"]), values
    )
)
def test_any_json_is_parsed_or_refused_clearly(fields):
    for parse in (parse_messages, parse_tools):
        try:
            parse([{"role": "assistant", **fields}])
        except InvalidInputError as error:
            assert "[0]" in str(error)
