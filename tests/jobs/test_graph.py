"""Earlier outputs, fan in, routes, loops, acceptance and what follows a failure."""

import json

import pytest

from furca import jobs
from furca.core.errors import InvalidInputError
from furca.drivers import ScriptedDriver
from tests.jobs.support import ECHO, answering, finish, prompts, run, write

ONE = {"a.txt": "alpha"}
SORT = '[nodes.sort]\nover = "in/*.txt"\nprompt = "{{ text }}"\nschema = "team.json"\n'
REPORT = """
    [nodes.report]
    gather = "say"
    prompt = "{% for each in say %}{{ each.item }}={{ each.result }};{% endfor %}"
"""


def sorting(prompt):
    teams = {"alpha": "billing", "beta": "technical"}
    return json.dumps({"team": teams[prompt]}) if prompt in teams else prompt


def test_a_node_takes_earlier_outputs_wherever_it_is_written(tmp_path):
    nodes = '[nodes.last]\nprompt = "{{ say }} {{ item }} {{ rule }}"\n' + ECHO
    driver = answering()
    _, results = run(write(tmp_path, nodes + '[nodes.rule]\nprompt = "once"'), driver)
    assert results == {"in/a.txt": "alpha in/a.txt once", "in/b.txt": "beta in/b.txt once"}
    assert prompts(driver).count("once") == 1


@pytest.mark.parametrize(
    ("keep", "result"), [("", "alpha!"), ("keep = true\n", {"say": "alpha", "more": "alpha!"})]
)
def test_an_output_that_is_passed_on_is_a_result_only_if_kept(tmp_path, keep, result):
    nodes = ECHO + keep + '[nodes.more]\nprompt = "{{ say }}!"'
    assert run(write(tmp_path, nodes, ONE))[1] == {"in/a.txt": result}


def test_fan_in_has_what_succeeded_and_is_made_again_when_more_does(tmp_path):
    spec = write(tmp_path, ECHO + REPORT, {"a.txt": "alpha", "b.txt": "", "c.txt": "gamma"})
    envelope, _ = run(spec)
    assert envelope["result"] == "in/a.txt=alpha;in/c.txt=gamma;"
    assert envelope["items"]["failed"] == 1
    driver = answering()
    finish(jobs.Job.resume(envelope["id"], failed=True), driver)
    assert prompts(driver) == []
    (tmp_path / "in/b.txt").write_text("beta")
    envelope, _ = finish(jobs.Job.resume(envelope["id"], failed=True), driver)
    assert prompts(driver) == ["beta", "in/a.txt=alpha;in/b.txt=beta;in/c.txt=gamma;"]
    assert envelope["result"] == prompts(driver)[1]


def test_a_failed_fan_in_fails_the_job_and_keeps_the_items(tmp_path):
    driver = answering(lambda prompt: InvalidInputError("No.") if "=" in prompt else prompt)
    envelope, results = run(write(tmp_path, ECHO + REPORT, ONE), driver)
    assert envelope["error"] == {"code": "invalid_input", "message": "The node report failed. No."}
    assert "result" not in envelope
    assert results == {"in/a.txt": "alpha"}


def test_a_route_runs_one_branch_and_a_join_follows_either(tmp_path):
    branches = """
        [nodes.refund]
        when = 'sort.team == "billing"'
        prompt = "refund {{ text }}"
        [nodes.polite]
        prompt = "please {{ refund }}"
    """
    _, results = run(write(tmp_path, SORT + branches), answering(sorting))
    assert results == {
        "in/a.txt": {"sort": {"team": "billing"}, "polite": "please refund alpha"},
        "in/b.txt": {"sort": {"team": "technical"}},
    }
    join = """
        [nodes.fix]
        when = 'sort.team == "technical"'
        prompt = "fix {{ text }}"
        [nodes.send]
        prompt = "{{ sort }} {{ polite or fix }}"
    """
    _, results = run(write(tmp_path, SORT + branches + join), answering(sorting))
    assert list(results.values()) == [
        '{"team": "billing"} please refund alpha',
        '{"team": "technical"} fix beta',
    ]


@pytest.mark.parametrize(
    ("loop", "result"),
    [
        ("max = 3", "alpha123"),
        ("max = 9, until = 'output | length == 7'", "alpha12"),
        ("max = 2, until = 'output | length == 7'", "alpha12"),
    ],
)
def test_a_loop_ends_at_its_condition_or_its_bound(tmp_path, loop, result):
    nodes = ECHO.replace("{{ text }}", "{{ previous or text }}{{ round }}") + f"loop = {{{loop}}}"
    assert run(write(tmp_path, nodes, ONE))[1] == {"in/a.txt": result}


def test_a_loop_goes_back_over_several_nodes_and_may_give_up(tmp_path):
    nodes = """
        [nodes.draft]
        over = "in/*.txt"
        prompt = "d({{ previous or text }})"
        [nodes.review]
        prompt = "r({{ draft }})"
        loop = { max = 2, back_to = "draft", until = 'output == "r(d(r(d(alpha))))"' }
    """
    driver = answering()
    _, results = run(write(tmp_path, nodes), driver)
    assert results["in/a.txt"] == "r(d(r(d(alpha))))"
    assert (results["in/b.txt"]["code"], results["in/b.txt"]["node"]) == ("loop_limit", "review")
    assert len(driver.requests) == 8


def test_retries_have_new_seeds_and_feedback_before_another_model_is_tried(tmp_path):
    nodes = SORT.replace("}}", "}}|{{ feedback }}") + 'retries = 2\nfallback = "big"\n'
    nodes += "accept.schema.properties.team.const = 'billing'"
    main = ScriptedDriver(["no json", '{"team": "sales"}', '{"team": "technical"}'])
    big = ScriptedDriver(['{"team": "billing"}'])
    envelope, results = run(write(tmp_path, nodes, ONE), main, models={"big": big})
    assert results == {"in/a.txt": {"team": "billing"}}
    told = [prompt.partition("|")[2] for prompt in prompts(main) + prompts(big)]
    expected = ["", "The reply is not JSON", "The output does not fit", "The output was not acc"]
    assert [text[: len(start)] for text, start in zip(told, expected, strict=True)] == expected
    assert len({request.sampling["seed"] for request in main.requests + big.requests}) == 4
    usage = envelope["usage"]
    assert [(m, u["calls"], u["output_tokens"]) for m, u in usage["models"].items()] == [
        ("main", 3, 6),
        ("big", 1, 2),
    ]
    assert (usage["model"], usage["output_tokens"]) == ("main", 8)
    assert usage["input_tokens"] == sum(len(p.split()) for p in prompts(main) + prompts(big))


def test_what_a_judge_rejects_is_set_aside_with_its_last_output(tmp_path):
    nodes = ECHO + 'retries = 1\non_failure = "set_aside"\n'
    nodes += 'accept = { judge = "Is {{ output }} good?", model = "judge" }'
    judge = answering(lambda prompt: json.dumps({"reason": "Dull.", "accept": "alpha" in prompt}))
    envelope, results = run(write(tmp_path, nodes), models={"judge": judge})
    assert results["in/a.txt"] == "alpha"
    assert results["in/b.txt"] == {
        "code": "set_aside",
        "message": "The judge did not accept the output: Dull.",
        "node": "say",
        "cause": "rejected",
        "output": "beta",
    }
    assert (envelope["status"], envelope["items"]["set_aside"]) == ("complete", 1)
    assert envelope["usage"]["models"]["judge"]["calls"] == 3


def test_real_inputs_are_checked_against_what_a_node_expects(tmp_path):
    nodes = ECHO + '[nodes.more]\ninputs.say.maxLength = 4\nprompt = "{{ say }}"'
    _, results = run(write(tmp_path, nodes))
    assert results["in/b.txt"] == "beta"
    assert "say is not as expected: it breaks the rule maxLength" in results["in/a.txt"]["message"]


def test_a_code_block_is_a_node_like_any_other(tmp_path):
    (tmp_path / "count.py").write_text(
        'done({"team": infer(input["say"])["text"]} if input["item"] == "in/a.txt" else 7)'
    )
    nodes = ECHO + '[nodes.count]\nblock = "count.py"\ninputs = ["say"]\nschema = "team.json"'
    driver = answering({"alpha": "again", "again": "billing", "beta": "x"}.get)
    envelope, results = run(write(tmp_path, nodes), driver)
    assert results["in/a.txt"] == {"team": "billing"}
    assert results["in/b.txt"]["code"] == "invalid_output"
    assert envelope["usage"]["models"]["main"]["calls"] == 3
    (tmp_path / "count.py").write_text("done(1)")
    with pytest.raises(jobs.JobError, match=r"the block count\.py changed"):
        jobs.Job.resume(envelope["id"])
