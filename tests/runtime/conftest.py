from tests.engine.conftest import _roomy_system  # noqa: F401
from tests.runtime.speculating import clock  # noqa: F401
