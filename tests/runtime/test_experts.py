import numpy as np
import pytest

import furca
from furca import Capture, InvalidInputError
from furca.steer import ExcludeExperts, ForceExperts, Mask, Replace
from tests import tiny
from tests.families import MIXTURES, write_family
from tests.runtime.probing import bits, start
from tests.server.native_client import Client
from tests.server.servers import Controlled

ROUTER = "layers.1.router"
PROMPT = tiny.tokens(60)


@pytest.fixture(scope="module", params=MIXTURES)
def model(request, tmp_path_factory):
    folder = write_family(tmp_path_factory.mktemp(request.param), request.param)
    with furca.load(folder, threads=1, memory="16MB") as loaded:
        yield loaded


def routing(model, *edits):
    """The router's logits and weights, with a row for each position."""
    points = [f"{ROUTER}.logits", f"{ROUTER}.weights"]
    run = start(model, PROMPT, interventions=edits, capture=list(map(Capture, points))).run()
    return [np.stack([r.value for r in run.captures if r.point == point]) for point in points]


@pytest.mark.parametrize(
    ("excluded", "forced", "count"),
    [
        ([], [], 2),
        ([0, 3], [], 2),
        ([], [4], 2),
        ([], [1, 2, 5], 3),
        ([2], [2, 5], 2),
        ([0, 1, 2, 3, 4], [], 1),
    ],
)
def test_the_weights_are_the_softmax_of_the_best_experts_allowed(model, excluded, forced, count):
    edits = [ExcludeExperts(ROUTER, excluded)] if excluded else []
    edits += [ForceExperts("layers.*.router", forced)] if forced else []
    logits, weights = routing(model, *edits)
    preference = logits.copy()
    preference[:, forced], preference[:, excluded] = np.inf, -np.inf
    terms = np.exp(logits) * ((-preference).argsort().argsort() < count)
    np.testing.assert_allclose(weights, terms / terms.sum(1, keepdims=True), rtol=1e-5)


def test_edited_weights_decide_which_experts_run(model):
    def steered(*edits):
        return bits(start(model, PROMPT, interventions=edits).run())

    only_the_last = steered(ExcludeExperts(ROUTER, range(5)))
    assert steered(Replace(f"{ROUTER}.weights", [0, 0, 0, 0, 0, 1])) == only_the_last != steered()
    none = steered(Mask(f"{ROUTER}.weights", [0] * 6))
    assert steered(ExcludeExperts(ROUTER, range(6))) == none != only_the_last


def test_a_file_holds_the_edits_and_when_they_applied(model, tmp_path):
    edits = [
        ExcludeExperts(ROUTER, [0, 1]),
        ForceExperts(ROUTER, np.array([2, 3, 4]), predictions=[7]),
    ]
    generation = start(model, PROMPT, interventions=edits)
    for _ in range(3):
        generation.step()
    generation.save(tmp_path / "run.furca")
    model.clear_cache()
    resumed = bits(model.load_generation(tmp_path / "run.furca").run())
    assert resumed == bits(generation.run())
    assert resumed != bits(start(model, PROMPT, interventions=edits[:1]).run())


@pytest.mark.parametrize(
    ("point", "experts", "words"),
    [
        (ROUTER, [6], "experts 0 to 5"),
        (ROUTER, [10**30], "experts 0 to 5"),
        (ROUTER, [-1], "An expert's id"),
        (ROUTER, [True], "An expert's id"),
        (ROUTER, [], "needs a list"),
        (ROUTER, 3, "needs a list"),
        (ROUTER, range(10**12), "needs a list"),
        ("layers.9.router", [0], "The last layer's is"),
        (f"{ROUTER}.weights", [0], f"Did you mean {ROUTER}\\?"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_edit_is_refused_with_its_cause(model, point, experts, words):
    with pytest.raises(InvalidInputError, match=words):
        start(model, interventions=[ForceExperts(point, experts)])


def test_a_dense_model_says_that_it_has_no_experts(tiny_model):
    with pytest.raises(InvalidInputError, match="no experts"):
        start(tiny_model, interventions=[ExcludeExperts("layers.*.router", [0])])


def test_over_http(tmp_path):
    options = {"model": write_family(tmp_path, "qwen3_moe"), "threads": 1, "memory": "16MB"}
    plans = {
        "capture": [{"point": f"{ROUTER}.weights"}],
        "interventions": [
            {"type": "exclude_experts", "point": "layers.*.router", "experts": [0, 1, 2]},
            {"type": "force_experts", "point": ROUTER, "experts": [3]},
        ],
    }
    with Controlled({"moe": options}) as server:
        client = Client(server, model="moe", prompt_tokens=PROMPT, max_tokens=1)
        generation = client.start(**plans)
        client.post((generation, "run"))
        chosen = np.array([r["value"] for r in client.get((generation, "captures"))["records"]]) > 0
    assert [each["experts"] for each in generation["interventions"]] == [[0, 1, 2], [3]]
    assert chosen.sum(0)[:4].tolist() == [0, 0, 0, len(PROMPT)]
