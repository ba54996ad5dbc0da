import asyncio
import dataclasses
import datetime
import enum
import functools
import threading
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field

import furca
from furca.agents import Agent, ToolError
from furca.agents.functions import function_tool
from furca.drivers import ScriptedDriver
from tests.agents.support import add, calling, texts


class Size(enum.Enum):
    SMALL = "small"


class Address(BaseModel):
    city: str


@dataclasses.dataclass
class Receipt:
    day: datetime.date


def run(function, **arguments):
    return asyncio.run(function_tool(function).run(arguments))


def test_the_schema_comes_from_the_signature_and_the_docstring():
    def search(query: "Annotated[str, Field(description='Words.')]", limit: int = 5):
        """Search the notes."""

    tool = function_tool(search).spec
    assert (tool.name, tool.description) == ("search", "Search the notes.")
    assert tool.parameters == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words."},
            "limit": {"type": "integer", "default": 5},
        },
        "required": ["query"],
        "additionalProperties": False,
    }


def test_arguments_arrive_as_the_types_that_were_declared():
    def ship(size: Size, /, to: Address, *, day: datetime.date, schema: int = Field(3)):
        assert (size, to, schema) == (Size.SMALL, Address(city="Oslo"), 3)
        return Receipt(day)

    given = {"size": "small", "to": {"city": "Oslo"}}
    assert run(ship, **given, day="2030-01-02") == '{"day":"2030-01-02"}'
    with pytest.raises(ToolError, match="in the field day"):
        run(ship, **given, day="soon")


def test_methods_partials_and_wrapped_coroutines_are_tools():
    class Counter:
        async def double(self, n: int):
            return 2 * n

    @functools.wraps(Counter().double)
    def wrapped(n):
        return Counter().double(n)

    assert run(Counter().double, n=2) == run(wrapped, n=2) == "4"
    plus_ten = functools.partial(add, b=10)
    assert [*function_tool(plus_ten).spec.parameters["properties"]] == ["a"]
    assert run(plus_ten, a=1) == "11"


def test_all_that_a_generator_yields_is_its_result():
    def count():
        yield from (1, 2)

    async def count_slowly():
        for number in count():
            yield number

    assert run(count) == run(count_slowly) == "[1,2]"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is", "as it is"),
        (None, "null"),
        ({"é": [1.5]}, '{"é":[1.5]}'),
        (np.arange(2), "[0,1]"),
        ("name\udcff", "name\\udcff"),
    ],
)
def test_a_result_is_text_or_json(value, text):
    def give():
        return value

    with Agent(ScriptedDriver([calling(("give", {})), "Done."]), [give]) as agent:
        assert texts(agent.run("Go.")) == [text]


def starred(*values: int): ...
def opaque(event: threading.Event): ...
def undefined(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "words"),
    [(starred, "values"), (opaque, "Event"), (undefined, "Missing"), (lambda: 1, "lambda")],
)
def test_a_function_that_cannot_be_a_tool_is_refused(function, words):
    with pytest.raises(furca.InvalidInputError, match=words):
        function_tool(function)
