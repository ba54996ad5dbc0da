"""Child processes for what a test cannot do to itself: be killed, or run out of disk."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def run_python(code, *arguments, max_file_bytes=None):
    """Run to the end and return what was printed. `max_file_bytes` stands in for a full disk."""
    command = _command(code, arguments, max_file_bytes)
    result = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


@contextmanager
def python_process(code, *arguments):
    """A running child that gets SIGKILL when the block ends."""
    command = _command(code, arguments, None)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=REPOSITORY) as child:
        try:
            yield child
        finally:
            child.kill()


def _command(code, arguments, max_file_bytes):
    preamble = "import resource, sys\nfrom pathlib import Path\n"
    if max_file_bytes is not None:
        preamble += f"resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes},) * 2)\n"
    # With -B, a limit on file size cannot leave truncated bytecode behind.
    return [sys.executable, "-B", "-c", preamble + textwrap.dedent(code), *map(str, arguments)]
