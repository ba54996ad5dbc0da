"""The optional libraries that code blocks need."""

import importlib.util

from furca.jobs.errors import JobError


def require(module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise JobError(
            "unsupported",
            f"{purpose} needs {module}, which is not installed. Run: pip install 'furca[jobs]'",
        )
