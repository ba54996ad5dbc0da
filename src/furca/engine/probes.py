"""The one owner of a sequence's captures and interventions, whatever the backend."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from furca.backends.seam import Backend, Tap
from furca.core.captures import CaptureBudget
from furca.core.errors import InvalidInputError
from furca.core.schedule import When, as_schedule
from furca.engine.edits import Era, cache_keys, edit_taps
from furca.engine.recorder import Grant, Recorder, select
from furca.engine.timeline import Timeline


@dataclass
class Probes:
    recorder: Recorder = field(default_factory=Recorder)
    eras: tuple[Era, ...] = ()
    _keys: list[int] = field(default_factory=list)

    def copy(self) -> "Probes":
        return Probes(self.recorder.copy(), self.eras, self._keys.copy())

    def rewound(self, timeline: Timeline) -> "Probes":
        """A copy at the start of the timeline's prediction."""
        eras = tuple(era for era in self.eras if era.start <= timeline.prediction)
        return Probes(self.recorder.rewound(timeline), eras)

    def cache_keys(self, tokens: list[int], timeline: Timeline) -> list[int]:
        if not self.eras:
            return tokens
        if len(self._keys) < len(tokens):
            self._keys += cache_keys(self.eras, timeline, tokens, len(self._keys))
        return self._keys

    def taps(self, timeline: Timeline, chunk: range, grant: Grant) -> list[Tap]:
        """A point is captured first, then edited in list order."""
        return [*self.recorder.taps(chunk, grant), *edit_taps(self.eras, timeline, chunk)]

    def taps_ahead(self, timeline: Timeline, predictions: int) -> list[Tap]:
        """For the prediction in progress, which is not a prompt's, and those after it."""
        chunk = range(timeline.length - 1, timeline.length - 1 + predictions)
        return self.taps(timeline, chunk, self.recorder.foreseen(timeline, chunk))


def replanned(
    probes: Probes | None,
    timeline: Timeline,
    backend: Backend[Any],
    *,
    capture: object,
    interventions: object,
    capture_budget: object,
) -> Probes | None:
    """With each plan that is not None in force from the timeline's prediction on.

    That prediction starts over. How much of a prompt has been read depends on the load, and must
    not decide which of its positions are steered. New captures start with no records.
    """
    if capture is None and interventions is None and capture_budget is None:
        return probes
    changed = (probes or Probes()).rewound(timeline)
    if capture is not None:
        selections = select(capture, backend.points, backend.vocabulary_size)
        _check_prompt_slices((each.schedule for each in selections), timeline)
        changed.recorder = Recorder(
            selections, changed.recorder.budget, seen_tokens=changed.recorder.seen_tokens
        )
    if capture_budget is not None:
        if not isinstance(capture_budget, CaptureBudget):
            raise InvalidInputError("capture_budget must be a furca.capture.CaptureBudget.")
        changed.recorder.budget = capture_budget
    if interventions is not None:
        era = Era.checked(timeline.prediction, interventions, backend.points)
        _check_prompt_slices((each.predictions for each in era.interventions), timeline)
        earlier = tuple(each for each in changed.eras if each.start < era.start)
        changed.eras = (*earlier, era) if earlier or era.edits else ()
    return changed


def _check_prompt_slices(schedules: Iterable[When], timeline: Timeline) -> None:
    for schedule in map(as_schedule, schedules):
        if timeline.prediction == 0 and 0 in schedule and not timeline.covered_now(schedule):
            raise InvalidInputError(
                f"The prompt has {timeline.prompt_tokens:,} tokens, and a schedule's slice selects "
                "none of them. To leave the prompt out, start the schedule at 1."
            )
