"""Builds the core from its sources, with warnings as errors."""

import subprocess
import sysconfig
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DRIVER = Path(__file__).parent / "driver"
_CMAKE = Path(sysconfig.get_path("scripts")) / "cmake"


def build(source, folder, **options):
    options = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_COMPILE_WARNING_AS_ERROR": "ON"} | options
    run(_CMAKE, "-S", source, "-B", folder, *(f"-D{k}={v}" for k, v in options.items()))
    run(_CMAKE, "--build", folder, "--parallel", "2")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-8000:]
    return result.stdout
