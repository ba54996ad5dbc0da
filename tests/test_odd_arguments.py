"""Values that pass for the right type, and are not, get one of Furca's own errors."""

import numpy as np
import pytest

import furca
from furca import capture, jobs, steer
from furca.drivers import ChatRequest, ModelSpec, ScriptedDriver

_TAKE_LISTS = {
    "prompt": lambda model, value: model.start(value),
    "tools": lambda model, value: model.start("Hi", tools=value),
    "capture": lambda model, value: model.start("Hi", capture=value),
    "run": lambda model, value: model.run(value),
    "embed": lambda model, value: model.embed(value),
    "parse_turn": lambda _, value: furca.parse_turn(value),
    "predictions": lambda _, value: steer.Zero("logits", predictions=value),
    "agent's tools": lambda _, value: furca.Agent(ScriptedDriver([]), value),
}
_TAKE_PATHS = {
    "save": lambda model, path: model.start("Hi").save(path),
    "load_generation": lambda model, path: model.load_generation(path),
    "log": lambda _, path: furca.Agent(ScriptedDriver([]), log=path),
    "load_spec": lambda _, path: jobs.load_spec(path),
    "job_results": lambda _, path: list(jobs.job_results(path)),
}
_TAKE_NAMES = {
    "reasoning": lambda model, name: model.start("Hi", reasoning=name),
    "dialect": lambda model, name: model.start("Hi", dialect=name),
    "tool_choice": lambda model, name: model.start("Hi", tool_choice=name),
    "quant": lambda _, name: furca.load("any/model", quant=name, download=False),
    "model": lambda _, name: furca.load(name, download=False),
    "speculate": lambda _, name: furca.load("any/model", speculate=name, download=False),
    "parse_turn's dialect": lambda _, name: furca.parse_turn("", dialect=name),
    "ended_by": lambda _, name: furca.parse_turn("", ended_by=name),
    "transform": lambda _, name: furca.Capture("logits", name),
    "on_limit": lambda _, name: capture.CaptureBudget(on_limit=name),
    "prompt positions": lambda _, name: capture.Schedule(prompt=name),
    "agent's reasoning": lambda _, name: furca.Agent(ScriptedDriver([]), reasoning=name),
    "spec's reasoning": lambda _, name: ModelSpec("openai", "m", reasoning=name),
    "effort": lambda _, name: ScriptedDriver([]).complete(ChatRequest(messages=(), effort=name)),
    "detail": lambda model, name: model.start([furca.Image.of(b"GIF89a", detail=name)]),
}


@pytest.mark.parametrize("call", _TAKE_NAMES.values(), ids=_TAKE_NAMES)
def test_a_number_too_long_to_print_is_no_name(call, tiny_model):
    for name in (10**5000, [10**5000]):
        with pytest.raises(furca.InvalidInputError):
            call(tiny_model, name)


@pytest.mark.parametrize("call", _TAKE_LISTS.values(), ids=_TAKE_LISTS)
def test_an_array_of_no_dimensions_is_no_list(call, tiny_model):
    with pytest.raises(furca.InvalidInputError):
        call(tiny_model, np.array(3))


@pytest.mark.parametrize("call", _TAKE_PATHS.values(), ids=_TAKE_PATHS)
def test_a_path_that_the_system_cannot_take_is_refused(call, tiny_model):
    for path in ("a\ud800", "a\0", 7):
        with pytest.raises(furca.FurcaError):
            call(tiny_model, path)


@pytest.mark.parametrize("setting", ["memory", "disk_cache"])
def test_a_size_past_any_machine_is_refused(setting, tiny_folder):
    with pytest.raises(furca.InvalidInputError, match=f"{setting} must be a size"):
        furca.load(tiny_folder, **{setting: 10**400})
