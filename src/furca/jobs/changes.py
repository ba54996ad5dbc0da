"""Refuses to resume a job whose finished items would not match the rest."""

import itertools
from typing import NoReturn

from furca.core.errors import FurcaError
from furca.jobs.errors import JobError
from furca.jobs.graph import Stage
from furca.jobs.items import Item, digest_of_item, list_items
from furca.jobs.ledger import Ledger
from furca.jobs.spec import Spec


def check_unchanged(spec: Spec, ledger: Ledger) -> None:
    """An item that has not succeeded may have been corrected, and is taken as it is now."""
    before, now = ledger["digests"], spec.digests
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        _refuse(f"{' and '.join(changed[:3])} changed")
    if ledger["stages"] != [stage.name for stage in spec.stages]:
        _refuse("the order of the spec's nodes changed")
    for stage in spec.stages:
        try:
            _check_items(spec, stage, ledger)
        except JobError as error:
            if error.code == "no_items":
                _refuse(f"the items of {stage.over} are all gone")
            raise


def _check_items(spec: Spec, stage: Stage, ledger: Ledger) -> None:
    pairs = itertools.zip_longest(ledger.listed(stage.name), list_items(spec, stage))
    for position, (stored, item) in enumerate(pairs):
        old, digest = stored or (None, None)
        if old is None or item is None or old.name != item.name:
            names = (each.name for each, _ in ledger.listed(stage.name))
            if item and item.name not in names:
                _refuse(f"the items of {stage.over} changed: {item.name} is new")
            _refuse(f"the items of {stage.over} changed: {(old or item).name} is gone or has moved")
        if digest is not None and digest != _digest(spec, item):
            _refuse(f"the finished item {item.name} changed")
        if old.source != item.source:
            ledger.replace_source(stage.name, position, item.source)


def _digest(spec: Spec, item: Item) -> str | None:
    try:
        return digest_of_item(spec, item)
    except FurcaError:
        return None


def _refuse(what: str) -> NoReturn:
    raise JobError("changed", f"Cannot resume: {what}. Undo that, or start a new job.")
