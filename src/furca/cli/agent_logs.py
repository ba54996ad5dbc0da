"""Where `furca agent` keeps its logs."""

import secrets
import time
from pathlib import Path

from furca.agents.log import Log
from furca.core.errors import InvalidInputError
from furca.store.atomic import private_dir
from furca.store.home import home


def new(chosen: Path | None = None) -> Path:
    if chosen is None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.jsonl"
        return private_dir(home() / "agents") / name
    if chosen.exists():
        raise InvalidInputError(
            f"{chosen} already exists. Use --resume for it, or name a new file."
        )
    return chosen


def find(name: str) -> Path:
    if name != "last":
        if not Path(name).is_file():
            raise InvalidInputError(f"There is no log {name}. Name a log's file, or `last`.")
        return Path(name)
    logs = list((home() / "agents").glob("*.jsonl"))
    if not logs:
        raise InvalidInputError("There is no earlier conversation. Drop --resume.")
    return max(logs, key=lambda path: path.stat().st_mtime_ns)


def model_of(path: Path) -> str | None:
    log = Log(path)
    log.check(system=None)
    header = log.history().header
    return header.model if header else None
