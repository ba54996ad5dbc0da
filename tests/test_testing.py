import itertools

import pytest
from tokenizers import Tokenizer

import furca
from furca.testing import scripted


def reply(model, prompt="Hello", **settings):
    return model.start(prompt, **settings).run()


def test_replies_are_bound_in_the_order_that_generations_start():
    with scripted(["first", "", "déjà 🙂", [104, 105]]) as model:
        generations = [model.start("Hello") for _ in range(4)]
        model.run(generations[::-1])
        assert [each.text for each in generations] == ["first", "", "déjà 🙂", "hi"]
        assert {each.finish_reason for each in generations} == {"stop"}
        with pytest.raises(furca.InvalidInputError, match="no reply for generation 5"):
            model.start("Hello")


def test_a_step_is_one_token_and_a_fork_keeps_its_reply():
    with scripted(["abcd", "next"]) as model:
        generation = model.start("Hello")
        generation.step()
        assert generation.text == "a"
        with generation.snapshot() as snapshot:
            assert snapshot.fork(seed=1).run().text == generation.run().text == "abcd"
        assert reply(model).text == "next"


def test_no_setting_in_range_changes_the_reply():
    settings = {"temperature": 100, "repetition_penalty": 100, "frequency_penalty": 100}
    with scripted(itertools.repeat("a" * 300)) as model:
        assert reply(model, seed=1, **settings).text == "a" * 300
        assert reply(model, max_tokens=2).finish_reason == "length"


def test_an_error_fails_its_own_generation_alone():
    early, late = RuntimeError("early"), furca.MemoryLimitError("late")
    with scripted([early, ("partial", late), "whole"]) as model:
        generations = [model.start("Hello") for _ in range(3)]
        with pytest.raises(RuntimeError, match="early"):
            model.run(generations)
        with pytest.raises(furca.MemoryLimitError, match="late"):
            generations[1].run()
        assert [each.text for each in generations] == ["", "partial", "whole"]


def test_a_function_sees_the_rendered_prompt():
    template = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
    with scripted(str.upper, template=template) as model:
        assert reply(model, "Hi").text == "[USER: HI]"


@pytest.mark.parametrize("file", ["", "tokenizer.json"])
def test_a_real_tokenizer_brings_its_template(smol_135m, file):
    real, text = Tokenizer.from_file(str(smol_135m / "tokenizer.json")), "The sky is blue."
    with scripted([text], tokenizer=smol_135m / file) as model:
        generation = reply(model)
        assert generation.tokens == [*real.encode(text).ids, real.token_to_id("<|im_end|>")]
        assert "SmolLM" in model.decode(generation.prompt_tokens)
        assert model.vocabulary_size == real.get_vocab_size()


@pytest.mark.parametrize("context", [2, 50, 10**6, 10**12])
def test_any_context_size(context):
    with scripted(["x" * 60], context=context) as model:
        assert model.context == context
        assert reply(model, [1]).text == "x" * min(60, context - 1)


def test_a_prompt_past_the_context_takes_no_reply():
    with scripted(["ok"], context=300) as model:
        with pytest.raises(furca.ContextOverflowError):
            model.start([1] * 301)
        assert reply(model, [1] * 290).text == "ok"


def test_state_takes_memory():
    with scripted(["ok"], memory=512) as model, pytest.raises(furca.MemoryLimitError):
        reply(model, [1] * 200)


@pytest.mark.parametrize(
    "arguments",
    [
        {"replies": "one reply"},
        {"replies": None},
        {"replies": [7]},
        {"replies": [[999]]},
        {"replies": [ValueError]},
        {"replies": ["a"], "context": 1},
        {"replies": ["a"], "memory": "lots"},
        {"replies": ["a"], "template": 5},
        {"replies": ["a"], "tokenizer": 5},
    ],
    ids=str,
)
def test_bad_arguments(arguments):
    with pytest.raises(furca.InvalidInputError), scripted(**arguments) as model:
        model.start("Hello")
