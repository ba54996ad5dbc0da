"""A block's `embed` command."""

from furca.core.embedding import EmbedRequest
from furca.core.errors import FurcaError
from furca.jobs.blocks.commands import Embed, Event, check_answer_size
from furca.jobs.blocks.context import BlockContext
from furca.jobs.blocks.watchdog import Watchdog
from furca.jobs.errors import JobError

_BYTES_PER_NUMBER = 24  # as JSON, at most


def embed(command: Embed, context: BlockContext, watchdog: Watchdog) -> Event:
    request = EmbedRequest(tuple(command.texts), command.truncate, command.prompt_name)
    try:
        result = context.embed(request, watchdog.check)
    except FurcaError as error:
        watchdog.check()
        raise JobError.of(error) from None
    size_bytes = result.vectors.size * _BYTES_PER_NUMBER
    check_answer_size(size_bytes, context.limits, "The answer", "Embed fewer texts at a time.")
    vectors = result.vectors.tolist()
    return {"event": "embedded", "vectors": vectors, "input_tokens": result.input_tokens}
