"""Where Furca keeps what it stores."""

import os
from pathlib import Path


def home() -> Path:
    """The folder of every download, packed model and cached block. It may not exist yet."""
    if chosen := os.environ.get("FURCA_HOME"):
        return absolute(chosen)
    import platformdirs

    return platformdirs.user_cache_path("furca", appauthor=False)


def absolute(path: str | os.PathLike[str]) -> Path:
    """A path as a user wrote it, with `~` expanded and links followed."""
    # Unlike their pathlib twins, these never raise for an unknown ~user or a loop of links.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
