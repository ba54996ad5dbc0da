"""A model's text side: from a prompt to tokens, and from a request to its guide."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from furca.backends.seam import Facts
from furca.core.checks import token_ids
from furca.core.conversation import parse_messages
from furca.core.errors import ContextOverflowError, InvalidInputError, ModelFileError
from furca.core.guide import Guide
from furca.core.messages import Message, Raw
from furca.runtime.request import Request
from furca.turns.prompts import PromptBuilder
from furca.turns.reader import Reader
from furca.turns.tokenizer import Tokenizer

PromptLike: TypeAlias = str | Raw | Iterable[Message | Mapping[str, Any]] | Iterable[int]


def read_prompt(prompt: PromptLike) -> tuple[Message, ...] | Raw | list[object]:
    """Tell a conversation from raw text and from (unchecked) token ids."""
    if isinstance(prompt, Raw):
        return prompt
    if isinstance(prompt, str):
        return parse_messages([{"role": "user", "content": prompt}])
    if isinstance(prompt, bytes | bytearray | Mapping) or not isinstance(prompt, Iterable):
        raise InvalidInputError(
            "A prompt is a string, a list of messages, furca.Raw(text) or a list of token ids, "
            f"not {type(prompt).__name__}."
        )
    items: list[Any] = list(prompt)
    return parse_messages(items) if items and isinstance(items[0], Message | Mapping) else items


class Language:
    def __init__(self, facts: Facts, vocabulary_size: int) -> None:
        self._facts = facts
        self._vocabulary_size = vocabulary_size

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self._facts.tokenizer_definition is None:
            raise ModelFileError(
                f"{self._facts.identity.name} has no tokenizer.json, so it can only give logits. "
                "Copy that file into its folder."
            )
        return Tokenizer(self._facts.tokenizer_definition, self._facts.tokenizer_config)

    def tokens(self, prompt: tuple[Message, ...] | Raw | list[object]) -> list[int]:
        """The prompt's tokens. One that is longer than the context is refused."""
        context = self._facts.context
        tokens: Sequence[object]
        if isinstance(prompt, tuple):
            tokens = self._prompts.build(prompt, max_tokens=context).tokens
        elif isinstance(prompt, Raw):
            tokens = self._encode_raw(prompt.text)
        else:
            tokens = prompt
        if len(tokens) > context:
            raise ContextOverflowError(len(tokens), context)
        if not tokens:
            raise InvalidInputError("The prompt is empty. Give at least one token.")
        return token_ids("prompt", tokens, self._vocabulary_size)

    def decode(self, tokens: Iterable[object]) -> str:
        return self.tokenizer.decode(token_ids("tokens", tokens, self._vocabulary_size))

    def guide(self, request: Request) -> Guide:
        return Reader(self.tokenizer, stop=request.stop, continues_text=not request.messages)

    def stop_ids(self, request: Request) -> frozenset[int]:
        return frozenset() if request.ignore_eos else self._stop_ids

    @cached_property
    def _stop_ids(self) -> frozenset[int]:
        eos = self.tokenizer.special_tokens.get("eos_token")
        token = self.tokenizer.token_id(eos) if eos else None
        return self._facts.stop_ids | (frozenset() if token is None else {token})

    @cached_property
    def _prompts(self) -> PromptBuilder:
        return PromptBuilder(self.tokenizer, self._facts.template)

    def _encode_raw(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise InvalidInputError(f"furca.Raw takes a string, not {type(text).__name__}.")
        if (fewest := self.tokenizer.fewest_tokens(text)) > self._facts.context:
            raise ContextOverflowError(fewest, self._facts.context, at_least=True)
        # Text that spells out the model's first token must not get a second one.
        bos = self.tokenizer.special_tokens.get("bos_token")
        return self.tokenizer.encode(text, add_special=not (bos and text.startswith(bos)))
