"""Fuzz the parsers for a bounded time: python -m tests.fuzz [TARGET...] [--seconds S]."""

import argparse
import faulthandler
import itertools
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz.targets import TARGETS, opened

_MOST_SECONDS_A_CASE = 20


class HangError(BaseException):
    """No handler of the product's can take this for an error of its own."""


def fuzz(name, seconds, first):
    """Print the first case to fail at each line of code, and return whether any did."""
    faults = set()
    with tempfile.TemporaryDirectory() as folder, opened(name, Path(folder)) as run_case:
        deadline = time.monotonic() + seconds
        for number in itertools.count(first):
            signal.alarm(_MOST_SECONDS_A_CASE)
            try:
                run_case(number)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # A panic in a Rust library is no Exception either.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (fault := (type(error), frame.filename, frame.lineno)) not in faults:
                    faults.add(fault)
                    print(f"Repeat with: {name} --first {number} --seconds 0")
                    for line in traceback.format_exception(error, limit=-4):
                        print(line[:500].rstrip())
            signal.alarm(0)
            if time.monotonic() >= deadline:
                break
    print(f"{name}: cases {first:,} to {number:,}, {len(faults)} faults", flush=True)
    return bool(faults)


def _hung(*_):
    raise HangError


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"By default all: {', '.join(TARGETS)}.")
    parser.add_argument("--seconds", type=float, default=30, help="For each target.")
    parser.add_argument("--first", type=int, default=0, help="The number of the first case.")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"There is no target {unknown.pop()}.")
    faulthandler.enable()
    signal.signal(signal.SIGALRM, _hung)
    failed = [fuzz(name, options.seconds, options.first) for name in options.targets or TARGETS]
    sys.exit(any(failed))


main()
