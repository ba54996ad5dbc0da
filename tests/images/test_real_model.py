"""SmolVLM-256M itself. A tile is slow, so most of these scale pictures to a single one."""

import json

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

import furca
from tests.conftest import hub_model
from tests.images.seeing import saved
from tests.server.servers import command_line
from tests.server.test_conformance import SUITES, comply

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("error::furca.FurcaWarning")]


@pytest.fixture(scope="module")
def published():
    return hub_model("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="module")
def one_tile(published, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_tile")
    changes = {
        "preprocessor_config.json": {"size": {"longest_edge": 512}},
        "generation_config.json": {"do_sample": False},
    }
    for file in published.iterdir():
        if file.name in changes:
            content = json.loads(file.read_text()) | changes[file.name]
            (folder / file.name).write_text(json.dumps(content))
        else:
            (folder / file.name).symlink_to(file)
    return folder


def drawn(shape, colour, size=(400, 400)):
    bitmap = PIL.Image.new("RGB", size, "white")
    radius, (x, y) = min(size) // 3, (side // 2 for side in size)
    box = (x - radius, y - radius, x + radius, y + radius)
    getattr(PIL.ImageDraw.Draw(bitmap), shape)(box, colour)
    return bitmap


def test_logits_follow_transformers(published):
    from tests.images.oracle import Oracle, relative_error

    bitmap, question = drawn("ellipse", "red", (600, 140)), "Describe the picture in a sentence."
    oracle = Oracle(published, tile_tokens=64)
    expected = oracle.logits(bitmap, question)
    prompt = [furca.Image.of(saved(bitmap)), question]
    for quant, tolerance in {"bf16": 0.005, "q8": 0.1}.items():
        with furca.load(published, quant=quant, memory="100MB") as model:
            tokens, logits = model.start(prompt).prompt_tokens, model.logits(prompt)
        assert tokens == oracle.inputs(bitmap, question).input_ids[0].tolist()
        assert tokens.count(49190) == 5 * 64
        assert relative_error(logits, expected) < tolerance
        assert np.argmax(logits[-1]) == np.argmax(expected[-1])


def test_it_tells_two_shapes_apart(one_tile):
    shapes = {("red", "circle"): "ellipse", ("blue", "square"): "rectangle"}
    with furca.load(one_tile, memory="100MB") as model:
        for (colour, name), shape in shapes.items():
            image = furca.Image.of(saved(drawn(shape, colour)))
            for question, word in (("What colour", colour), ("What shape", name)):
                reply = model.start([image, f"{question} is the figure?"], max_tokens=16).run()
                said = {each for pair in shapes for each in pair if each in reply.text.lower()}
                assert word in said <= {colour, name}, reply.text
            assert reply.usage.cached_tokens > 64


def test_it_passes_the_image_tests_of_llm_comply(one_tile):
    with command_line("-m", one_tile, "--memory", "100MB", "--api-key", "key") as server:
        for suite, (_, image, _, _) in SUITES.items():
            (result,) = comply(server, suite, "-m", "m", "--filter", image)
            assert (result["status"], result.get("warnings")) == ("passed", None), result
