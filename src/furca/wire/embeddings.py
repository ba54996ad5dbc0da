"""The routes that embed texts, in OpenAI's protocol and Ollama's."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

from furca.core.embedding import MAX_TEXTS, Embedded, EmbedRequest
from furca.wire.errors import ollama_reply, openai_reply
from furca.wire.fields import Fields
from furca.wire.ollama.requests import keep_alive_of
from furca.wire.protocol import IGNORED_HEADER, Fault, FieldError, Json, Reply


@dataclass(frozen=True, kw_only=True)
class ParsedEmbedding:
    model: str
    request: EmbedRequest
    spell: Callable[[Embedded, str, float], Json]
    """The reply, given also the model's name and the seconds taken."""
    field: str = "input"
    dimensions: int | None = None
    keep_alive: float | None = None
    ignored: tuple[str, ...] = ()

    @property
    def headers(self) -> dict[str, str]:
        return {IGNORED_HEADER: ", ".join(self.ignored)} if self.ignored else {}

    def check_dimensions(self, dimensions: int | None) -> None:
        if dimensions and self.dimensions not in (None, dimensions):
            raise FieldError(
                "dimensions",
                f"dimensions is {self.dimensions:,}, but this model's vectors have {dimensions:,} "
                "and cannot be resized. Drop it.",
            )


@dataclass(frozen=True)
class EmbeddingRoute:
    parse: Callable[[object], ParsedEmbedding]
    error: Callable[[Fault], Reply]


def _openai(value: object) -> ParsedEmbedding:
    body = Fields(value)
    body.require("input")
    packed = body.word("encoding_format", ("float", "base64"), "float") == "base64"
    if not (texts := _texts(body)):
        raise body.error("input", "is empty. Give at least one text.")

    def spell(result: Embedded, model: str, seconds: float) -> Json:
        vectors = (
            base64.b64encode(row.astype("<f4").tobytes()).decode() if packed else row.tolist()
            for row in result.vectors
        )
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result.input_tokens)
        return {"object": "list", "data": data, "model": model, "usage": usage}

    return ParsedEmbedding(
        model=body.text("model"),
        request=_request(body, texts),
        spell=spell,
        dimensions=body.whole("dimensions", 1),
    )


def _ollama(value: object) -> ParsedEmbedding:
    def spell(result: Embedded, model: str, seconds: float) -> Json:
        return {
            "model": model,
            "embeddings": result.vectors.tolist(),
            "total_duration": round(seconds * 1e9),
            "prompt_eval_count": result.input_tokens,
        }

    body = Fields(value)
    return _for_ollama(body, "input", [] if body.get("input") == "" else _texts(body), spell)


def _old_ollama(value: object) -> ParsedEmbedding:
    def spell(result: Embedded, model: str, seconds: float) -> Json:
        return {"embedding": result.vectors.ravel().tolist()}

    body = Fields(value)
    body.refuse({"input": "Give prompt, or use /api/embed."})
    return _for_ollama(body, "prompt", [text] if (text := body.text("prompt")) else [], spell)


def _for_ollama(
    body: Fields, field: str, texts: list[str], spell: Callable[[Embedded, str, float], Json]
) -> ParsedEmbedding:
    """With no text, a request only loads or unloads the model."""
    if field == "input":
        body.refuse({"prompt": "Give input, or use /api/embeddings."})
    options = body.child("options")
    options.ignore(*options.values)
    return ParsedEmbedding(
        model=body.text("model"),
        request=_request(body, texts),
        spell=spell,
        field=field,
        dimensions=body.whole("dimensions", 0) or None,
        keep_alive=keep_alive_of(body),
        ignored=body.ignored,
    )


def _texts(body: Fields) -> list[str]:
    match body.get("input"):
        case [int() | [int(), *_], *_]:
            raise body.error(
                "input",
                "holds token ids, which may be another model's. Send text. In LangChain, set "
                "check_embedding_ctx_length=False.",
            )
    return body.texts("input", MAX_TEXTS)


def _request(body: Fields, texts: list[str]) -> EmbedRequest:
    body.refuse({"images": "An embedding model reads only text."})
    return EmbedRequest(tuple(texts), body.flag("truncate"), body.text("prompt_name") or None)


EMBEDDING_ROUTES = {
    "/v1/embeddings": EmbeddingRoute(_openai, openai_reply),
    "/api/embed": EmbeddingRoute(_ollama, ollama_reply),
    "/api/embeddings": EmbeddingRoute(_old_ollama, ollama_reply),
}
