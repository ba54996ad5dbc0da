"""The commands and their options. Each imports its work only when it runs, so help is instant."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from furca.cli import job_commands
from furca.cli.console import complain, note
from furca.core.errors import FurcaError

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _group(text: str) -> typer.Typer:
    return typer.Typer(
        help=text,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group("Run language models on your own machine.")
models = _group("List, download, inspect and remove models.")
cache = _group("Inspect or empty the prefix cache on disk.")
job = _group("Run resumable batch jobs over your files.")
job_commands.add_to(job)
app.add_typer(job, name="job")
app.add_typer(models, name="models")
app.add_typer(cache, name="cache")

_MODEL_HELP = "A Hugging Face name or a folder. By default, SmolLM2-1.7B-Instruct."
_ANY_MODEL_HELP = f"{_MODEL_HELP} Or openai:NAME, anthropic:NAME."
ModelOption = Annotated[str | None, typer.Option("--model", "-m", help=_MODEL_HELP)]
AnyModelOption = Annotated[str | None, typer.Option("--model", "-m", help=_ANY_MODEL_HELP)]
ModelArgument = Annotated[str | None, typer.Argument(metavar="[MODEL]", help=_MODEL_HELP)]
Quant = Annotated[str | None, typer.Option(help="q8 (the default), q4 or bf16.")]
Threads = Annotated[int | None, typer.Option(help="By default, one for each usable core.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"furca {version('furca')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    prompt: Annotated[str | None, typer.Argument(help="Follows any piped text.")] = None,
    model: AnyModelOption = None,
    quant: Quant = None,
    threads: Threads = None,
    context: Annotated[int | None, typer.Option(help="Tokens of prompt and reply.")] = None,
    memory: Annotated[str | None, typer.Option(help="For state and cache, such as 2GB.")] = None,
    disk_cache: Annotated[
        bool, typer.Option("--disk-cache", help="Reuse prompts across runs.")
    ] = False,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 takes the likeliest token.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from this many tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Draw from this much probability.")] = None,
    min_p: Annotated[float | None, typer.Option(help="Least share of the likeliest's.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same reply.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End at this text. Repeatable.")] = None,
    schema: Annotated[Path | None, typer.Option(help="A JSON Schema for the reply.")] = None,
    reasoning: Annotated[str | None, typer.Option(help="off, low, medium or high.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the generation to this file.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Go on from a saved file.")] = None,
    as_json: Json = False,
) -> None:
    """Answer a prompt or piped text. On a terminal with neither, chat."""
    from furca.cli import run as command
    from furca.cli.options import LoadOptions, RunOptions, reply_rules

    loading = LoadOptions(model, quant, threads, context, memory, disk_cache)
    reply = RunOptions(
        system=system,
        max_tokens=max_tokens,
        rules=reply_rules(stop, schema, reasoning),
        sampling={
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "seed": seed,
        },
    )
    command.run(prompt, loading, reply, save=save, resume=resume, as_json=as_json)


@app.command()
def serve(
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", help=f"{_ANY_MODEL_HELP} Repeatable.")
    ] = None,
    alias: Annotated[
        list[str] | None, typer.Option(help="Another name, as ALIAS=MODEL. Repeatable.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="By default, 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="By default, 8080. 0 takes any.")] = None,
    api_key: Annotated[
        list[str] | None, typer.Option(help="A key that clients must send. Repeatable.")
    ] = None,
    allow_no_key: Annotated[
        bool, typer.Option("--allow-no-key", help="Serve the network without a key.")
    ] = False,
    quant: Quant = None,
    threads: Threads = None,
    context: Annotated[int | None, typer.Option(help="Tokens of prompt and reply.")] = None,
    memory: Annotated[
        str | None, typer.Option(help="For each model's state and cache, such as 2GB.")
    ] = None,
    no_disk_cache: Annotated[
        bool, typer.Option("--no-disk-cache", help="Keep no prompts across restarts.")
    ] = False,
    parallel: Annotated[int | None, typer.Option(help="Requests run at once (32).")] = None,
    queue: Annotated[int | None, typer.Option(help="Requests that may wait (256).")] = None,
    job: Annotated[list[str] | None, typer.Option(help="A job spec to offer. Repeatable.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
) -> None:
    """Serve models to OpenAI, Anthropic and Ollama clients."""
    from furca.cli import serve as command

    flags = {
        "models": model or None,
        "aliases": alias or None,
        "host": host,
        "port": port,
        "api_keys": api_key or None,
        "allow_no_key": allow_no_key or None,
        "quant": quant,
        "threads": threads,
        "context": context,
        "memory": memory,
        "disk_cache": False if no_disk_cache else None,
        "parallel": parallel,
        "queue": queue,
        "jobs": job or None,
    }
    command.serve(flags, config)


@app.command()
def agent(
    prompt: Annotated[str | None, typer.Argument(help="Follows any piped text.")] = None,
    model: AnyModelOption = None,
    mcp: Annotated[
        list[str] | None, typer.Option(help="An MCP server's command or URL. Repeatable.")
    ] = None,
    resume: Annotated[str | None, typer.Option(help="Go on from this log, or `last`.")] = None,
    log: Annotated[Path | None, typer.Option(help="Keep the log in this new file.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write files without asking.")] = False,
    no_files: Annotated[bool, typer.Option("--no-files", help="Offer no file tools.")] = False,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    max_steps: Annotated[int, typer.Option(help="Model calls in a turn.")] = 20,
    max_tokens: Annotated[int | None, typer.Option(help="Output tokens in a turn.")] = None,
    max_seconds: Annotated[float | None, typer.Option(help="The time of a turn.")] = None,
    temperature: Annotated[float | None, typer.Option(help="For a local model, 0.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same reply.")] = None,
    reasoning: Annotated[str | None, typer.Option(help="off, low, medium or high.")] = None,
    quant: Quant = None,
    threads: Threads = None,
    context: Annotated[int | None, typer.Option(help="Tokens of prompt and reply.")] = None,
    memory: Annotated[str | None, typer.Option(help="For state and cache, such as 2GB.")] = None,
) -> None:
    """Do a task with this folder's files and MCP tools. On a terminal with no prompt, chat."""
    from furca.cli import agent as command

    options = command.AgentOptions(
        model=model,
        servers=mcp or [],
        files=not no_files,
        asks=not yes,
        loading={"quant": quant, "threads": threads, "context": context, "memory": memory},
        settings={
            "system": system,
            "max_steps": max_steps,
            "max_tokens": max_tokens,
            "max_seconds": max_seconds,
            "temperature": temperature,
            "seed": seed,
            "reasoning": reasoning,
        },
    )
    command.run(prompt, options, resume=resume, log=log)


@app.command()
def bench(
    model: ModelOption = None,
    quant: Quant = None,
    threads: Threads = None,
    long: Annotated[bool, typer.Option("--long", help="Also measure at 4,096 tokens.")] = False,
    as_json: Json = False,
) -> None:
    """Measure prefill and decode speed on this machine."""
    from furca.cli import bench as command
    from furca.cli.options import LoadOptions

    command.bench(LoadOptions(model, quant, threads), long=long, as_json=as_json)


@models.command("list")
def list_models(as_json: Json = False) -> None:
    """List the models on this machine."""
    from furca.cli import models as command

    command.show_all(as_json=as_json)


@models.command()
def pull(
    model: ModelArgument = None,
    quant: Quant = None,
    update: Annotated[bool, typer.Option("--update", help="Fetch a newer revision.")] = False,
) -> None:
    """Download and pack a model, so that it starts at once and offline."""
    from furca.cli import models as command

    command.pull(model, quant, update=update)


@models.command()
def show(model: ModelArgument = None, as_json: Json = False) -> None:
    """Describe a downloaded model and the memory that it needs."""
    from furca.cli import models as command

    command.show(model, as_json=as_json)


@models.command("rm")
def remove(model: str) -> None:
    """Remove Furca's download and packed files of a model."""
    from furca.cli import models as command

    command.remove(model)


@cache.command()
def info(as_json: Json = False) -> None:
    """Show where the cache is and how large."""
    from furca.cli import cache as command

    command.info(as_json=as_json)


@cache.command()
def clear() -> None:
    """Remove all cached state."""
    from furca.cli import cache as command

    command.clear()


def main() -> None:
    # Furca does no BLAS, and NumPy's BLAS threads would spin against its own at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by whatever started this process
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
    arguments = sys.argv[1:]
    if arguments in ([], ["models"], ["cache"], ["job"]):
        arguments = [*arguments, "--help"]
    sys.exit(_exit_status(arguments))


def _exit_status(arguments: list[str]) -> int:
    try:
        status = app(arguments, prog_name="furca", standalone_mode=False)
        sys.stdout.flush()
    except FurcaError as error:
        complain(error)
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        complain(f"{error.filename or 'Input or output'} failed: {error.strerror or error}.")
        return 1
    except Exception as error:
        # Typer exports no base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        complain(f"{error.format_message()}\nSee `furca --help`.")
        return 2
    return status if isinstance(status, int) else 0
