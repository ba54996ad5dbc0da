"""Shows a reply as it is generated, and saves it."""

import dataclasses
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from furca.cli.console import answer, answer_json, note
from furca.cli.progress import ProgressBar
from furca.core.events import Event, Prefill, Reasoning, Text
from furca.runtime.generation import Generation

_LONG_PROMPT_TOKENS = 256


def stream(generation: Generation) -> None:
    """On Ctrl-C the generation is left paused, so that it can still be saved and resumed."""
    shown = before = generation.text
    try:
        for event in _with_progress(generation):
            if isinstance(event, Reasoning):
                note(event.text, end="")
            elif isinstance(event, Text):
                if not shown and generation.reasoning:
                    note("\n")
                shown += event.text
                answer(event.text)
    except KeyboardInterrupt:
        generation.pause()
        answer(generation.text[len(shown) :])
        raise
    finally:
        if generation.text != before and not generation.text.endswith("\n"):
            answer("\n")
    if generation.finish_reason == "length":
        count = len(generation.tokens)
        note(f"The reply was cut off after {count:,} token{'s' * (count != 1)}, at its limit.")


def print_whole(generation: Generation) -> None:
    try:
        for _ in _with_progress(generation):
            pass
    except KeyboardInterrupt:
        generation.pause()
        raise
    answer_json(
        {
            "text": generation.text,
            "reasoning": generation.reasoning,
            "finish_reason": generation.finish_reason,
            "tokens": generation.tokens,
            "logprobs": generation.logprobs,
            "usage": dataclasses.asdict(generation.usage),
        }
    )


def save(generation: Generation, path: Path, *, announce: bool = False) -> None:
    """A save waits for the step in progress, which is when people press Ctrl-C again."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        generation.save(path)
        if announce:
            note(f"Saved. Go on with: furca run --resume {shlex.quote(str(path))}")
    finally:
        signal.signal(signal.SIGINT, handler)


def _with_progress(generation: Generation) -> Iterator[Event]:
    with ProgressBar() as bar:
        for event in generation:
            if not isinstance(event, Prefill):
                bar.close()
                yield event
            elif event.total_tokens > _LONG_PROMPT_TOKENS and sys.stderr.isatty():
                label = f"Reading {event.total_tokens:,} tokens"
                bar.show(label, event.done_tokens, event.total_tokens)
