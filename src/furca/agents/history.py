"""What a log's records add up to: the conversation, its turns, and the work that is owed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import assert_never

from furca.agents.records import (
    Delivered,
    End,
    EndReason,
    Header,
    Prompt,
    Record,
    Result,
    Sent,
    Step,
)
from furca.core.messages import Message, ToolCall


@dataclass(frozen=True)
class ToolResult:
    """What the model is told about one of its calls."""

    call: ToolCall
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class TurnResult:
    """A finished turn."""

    reason: EndReason
    steps: tuple[Step, ...]
    tool_results: tuple[ToolResult, ...]

    @property
    def text(self) -> str:
        """The text of the last reply, which is the answer if `reason` is "stop"."""
        return self.steps[-1].message.content if self.steps else ""


class History:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.header: Header | None = None
        self.messages: list[Message] = []
        self.waiting: list[Message] = []
        self.turns: list[TurnResult] = []
        self.prompt: Prompt | None = None
        """It and the next three belong to the turn that has not ended, if there is one."""
        self.steps: list[Step] = []
        self.owed_calls: list[ToolCall] = []
        self._results: list[ToolResult] = []
        for record in records:
            self.add(record)

    @property
    def output_tokens(self) -> int:
        return sum(step.output_tokens for step in self.steps)

    @property
    def is_answered(self) -> bool:
        """Whether the model had the last word, and nobody has more to say."""
        return self.messages[-1].role == "assistant" and not (self.owed_calls or self.waiting)

    def allows(self, record: Record) -> bool:
        if self.header is None or isinstance(record, Header):
            return self.header is None and isinstance(record, Header)
        match record:
            case Sent():
                return True
            case Prompt():
                return self.prompt is None
            case Result():
                return any(call.id == record.message.tool_call_id for call in self.owed_calls[:1])
        return self.prompt is not None and not self.owed_calls

    def add(self, record: Record) -> None:
        match record:
            case Header():
                self.header = record
                self.messages = [Message("system", record.system)] if record.system else []
            case Prompt():
                self.prompt = record
                self._deliver()
                self.messages.append(record.message)
            case Step():
                self.steps.append(record)
                self.messages.append(record.message)
                self.owed_calls = [*record.message.tool_calls]
            case Result():
                call = self.owed_calls.pop(0)
                self._results.append(ToolResult(call, record.message.content, record.is_error))
                self.messages.append(record.message)
            case Sent():
                self.waiting.append(record.message)
            case Delivered():
                self._deliver()
            case End():
                self.turns.append(TurnResult(record.reason, (*self.steps,), (*self._results,)))
                self.prompt, self.steps, self._results = None, [], []
            case _:
                assert_never(record)

    def _deliver(self) -> None:
        self.messages += self.waiting
        self.waiting = []
