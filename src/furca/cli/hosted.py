"""`furca run` on a hosted model."""

import dataclasses
from pathlib import Path

from furca.cli.console import answer_json
from furca.cli.hosted_replies import Printer, request_for
from furca.cli.options import LoadOptions, RunOptions
from furca.core.chat import Choice
from furca.core.errors import UnsupportedError
from furca.core.messages import Message
from furca.drivers import ModelSpec, open_driver

_KNOWN_USAGE = ("model", "input_tokens", "cached_tokens", "output_tokens")


def refuse_local_options(loading: LoadOptions, **paths: Path | None) -> None:
    unset = vars(LoadOptions(loading.model))
    given = [name for name, value in (vars(loading) | paths).items() if value != unset.get(name)]
    if flags := " or ".join(f"--{name.replace('_', '-')}" for name in given):
        raise UnsupportedError(
            f"{loading.spec} is a hosted model, so it takes no {flags}. "
            "Drop that, or use a local model."
        )


def run(
    spec: ModelSpec, options: RunOptions, question: Message, *, chats: bool, as_json: bool
) -> None:
    with open_driver(spec) as driver:
        request = request_for(options, [*options.opening, question])
        if chats:
            from furca.cli.hosted_chat import HostedChat

            driver.prepare(request)  # An option that cannot work is refused before any typing.
            HostedChat(driver, options, question.images).run(str(spec))
        elif as_json:
            _print_whole(driver.complete(request).choices[0])
        else:
            Printer().stream(driver, request)


def _print_whole(choice: Choice) -> None:
    usage = dataclasses.asdict(choice.ending.usage)
    answer_json(
        {
            "text": choice.text,
            "reasoning": choice.reasoning,
            "finish_reason": choice.ending.reason,
            "tokens": None,
            "logprobs": None,
            "usage": {key: value if key in _KNOWN_USAGE else None for key, value in usage.items()},
        }
    )
