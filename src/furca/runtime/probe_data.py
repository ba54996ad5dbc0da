"""A sequence's plans as JSON, with when each applied. Records are no part of it."""

from collections.abc import Mapping
from typing import Any

from furca.backends.seam import Backend
from furca.core.checks import whole_number
from furca.core.plan_data import budget_from, capture_from, intervention_from, to_data
from furca.engine.edits import Era
from furca.engine.probes import Probes
from furca.engine.recorder import Recorder, select
from furca.engine.timeline import Timeline


def probes_to_data(probes: Probes) -> dict[str, Any]:
    recorder = probes.recorder
    return {
        "capture": [to_data(selection.capture) for selection in recorder.selections],
        "capture_budget": to_data(recorder.budget),
        "seen_tokens": recorder.seen_tokens,
        "eras": [
            {"start": era.start, "interventions": [to_data(each) for each in era.interventions]}
            for era in probes.eras
        ],
    }


def probes_from(data: Mapping[str, Any], timeline: Timeline, backend: Backend[Any]) -> Probes:
    recorder = Recorder(
        select(map(capture_from, data["capture"]), backend.points, backend.vocabulary_size),
        budget_from(data["capture_budget"]),
        seen_tokens=whole_number("seen_tokens", data["seen_tokens"], 0, timeline.length - 1),
    )
    eras: list[Era] = []
    for era in data["eras"]:
        earliest = eras[-1].start + 1 if eras else 0
        start = whole_number("An era's start", era["start"], earliest, timeline.prediction)
        interventions = map(intervention_from, era["interventions"])
        eras.append(Era.checked(start, interventions, backend.points))
    return Probes(recorder, tuple(eras))
