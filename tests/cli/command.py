"""Runs the real command in a process of its own."""

import json
import subprocess
import sys

FURCA = (sys.executable, "-m", "furca")


def furca(*arguments, piped=b"", **options):
    result = subprocess.run(
        [*FURCA, *map(str, arguments)], input=piped, capture_output=True, timeout=300, **options
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def furca_json(*arguments, **options):
    result = furca(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_refused(result, words):
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    complaint = result.stderr[result.stderr.index("Error: ") :]
    assert words in complaint
    assert len(complaint.splitlines()) <= 2
    assert "Traceback" not in result.stderr
