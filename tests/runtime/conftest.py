from tests.engine.conftest import _roomy_system  # noqa: F401
