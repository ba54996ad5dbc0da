"""SmolVLM as transformers runs it, with the image processor that needs only Pillow."""

from functools import cached_property

import numpy as np
import torch
from transformers import (
    Idefics3ForConditionalGeneration,
    Idefics3Processor,
    PreTrainedTokenizerFast,
)
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil


class Oracle:
    def __init__(self, folder, tile_tokens=16):
        self._folder = folder
        self._tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        pixels = Idefics3ImageProcessorPil.from_pretrained(folder)
        self._processor = Idefics3Processor(pixels, self._tokenizer, image_seq_len=tile_tokens)

    def inputs(self, *parts, **options):
        """For a user's message of texts and Pillow images."""
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]
        text = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
        )
        images = [part for part in parts if not isinstance(part, str)]
        return self._processor(images=[images], text=text, return_tensors="pt", **options)

    def logits(self, *parts):
        with torch.no_grad():
            return self._model(**self.inputs(*parts)).logits[0].numpy()

    @cached_property
    def _model(self):
        return Idefics3ForConditionalGeneration.from_pretrained(self._folder, dtype=torch.float32)


def relative_error(actual, expected):
    """The root mean square of the error, over that of the logits."""
    return np.sqrt(np.mean((actual - expected) ** 2) / np.mean(expected**2))
