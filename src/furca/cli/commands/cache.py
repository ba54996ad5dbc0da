"""The commands under `furca cache`, and their flags."""

import typer

from furca.cli.commands import flags


def add_to(group: typer.Typer) -> None:
    group.command()(info)
    group.command()(clear)


def info(as_json: flags.Json = False) -> None:
    """Show where the cache is and how large."""
    from furca.cli import cache as command

    command.info(as_json=as_json)


def clear() -> None:
    """Remove all cached state."""
    from furca.cli import cache as command

    command.clear()
