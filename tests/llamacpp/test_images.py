"""Images through a projector file."""

import io

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

import furca
from furca.core.errors import InvalidInputError, ModelFileError
from tests.llamacpp import files
from tests.llamacpp.near import load

pytestmark = pytest.mark.full

SETTINGS = {"max_tokens": 6, "ignore_eos": True, "temperature": 0}


def disc(colour, size=(448, 448), detail="auto"):
    bitmap, file = PIL.Image.new("RGB", size, "white"), io.BytesIO()
    PIL.ImageDraw.Draw(bitmap).ellipse([size[0] // 8, size[1] // 8, *size], colour)
    bitmap.save(file, "PNG")
    return furca.Image.of(file.getvalue(), detail)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("FURCA_HOME", str(tmp_path / "home"))
    files.write_tiny_projector(tmp_path / "mmproj-F32.gguf")
    return files.write_tiny(tmp_path / "tiny.gguf", "qwen2vl")


def assert_as_uncached(model, generation, prompt):
    plain = model.start(prompt, cache=False, **SETTINGS).run()
    assert (generation.tokens, plain.usage.cached_tokens) == (plain.tokens, 0)
    np.testing.assert_allclose(generation.logprobs, plain.logprobs, atol=0.005)


def test_smolvlm_names_colours_and_a_second_question_is_cheap():
    question, low = "What colour is the shape? Answer in one word.", disc("green", detail="low")
    with load(files.converted_with_projector(), context=2048) as model:
        red, again, blue = (
            model.start([disc(colour, (512, 64)), text], max_tokens=8, temperature=0).run()
            for colour, text in [("red", question), ("red", "What is it?"), ("blue", question)]
        )
        green = model.start([low, question], max_tokens=8, temperature=0).run()
    assert "green" in green.text.lower()
    assert 64 < green.usage.input_tokens < 128
    assert "red" in red.text.lower()
    assert "blue" in blue.text.lower()
    assert again.usage.input_tokens - again.usage.cached_tokens < 20 > blue.usage.cached_tokens


def test_a_tile_that_crosses_blocks_is_reused_from_memory_and_disk(path):
    def ask(text, colour="red"):
        return ["Look.", disc(colour), text]

    with load(path, disk_cache=True) as first:
        first.start(ask("One?"), **SETTINGS).run()
        second, other = first.run(
            first.start(p, **SETTINGS) for p in (ask("Two?"), ask("Two?", "blue"))
        )
        assert second.usage.cached_tokens > 256 > other.usage.cached_tokens
        assert second.logprobs != other.logprobs
        assert_as_uncached(first, second, ask("Two?"))
    with load(path, disk_cache=True) as later:
        third = later.start(ask("Three?"), **SETTINGS).run()
        assert third.usage.cached_tokens > 256
        assert_as_uncached(later, third, ask("Three?"))
        later.clear_cache()
        assert later.memory().used_bytes == 0


def test_low_detail_is_fewer_tokens_and_the_media_marker_stays_text(path):
    with load(path) as model:
        low, whole = ([disc("red", (1100, 700), detail), "Hm?"] for detail in ("low", "auto"))
        generation = model.start(low, **SETTINGS).run()
        assert 200 < generation.usage.input_tokens < model.count_tokens(whole) / 3
        assert_as_uncached(model, generation, low)
        marked = model.start([low[0], "Hm?<__media__>"], **SETTINGS).run()
        assert marked.usage.input_tokens == generation.usage.input_tokens + len("<__media__>")


def test_a_snapshot_with_images_resumes(path, tmp_path):
    prompt = [disc("red"), "and", disc("green", (1, 1)), disc("blue", (3000, 2)), "Which?"]
    with load(path) as model:
        generation = model.start(prompt, **SETTINGS)
        generation.step()
        for state in (False, True):
            generation.snapshot().save(tmp_path / f"{state}.furca", state=state)
    for state in (False, True):
        with load(path) as model:
            resumed = model.load_generation(tmp_path / f"{state}.furca").run()
            assert bool(resumed.usage.cached_tokens) == state
            assert_as_uncached(model, resumed, prompt)


def test_a_projector_that_is_absent_damaged_or_named_as_the_model_is_an_error(path):
    projector = path.with_name("mmproj-F32.gguf")
    with pytest.raises(InvalidInputError, match="is a projector"):
        load(projector)
    projector.write_bytes(projector.read_bytes()[:-1000])
    with pytest.raises(ModelFileError, match=r"The projector .* is damaged"):
        load(path)
    projector.unlink()
    with load(path) as model, pytest.raises(InvalidInputError, match="reads only text"):
        model.start([disc("red"), "What is it?"])
