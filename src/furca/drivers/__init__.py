"""One interface to any model that can chat, local or hosted."""

from typing import TYPE_CHECKING

from furca.core.chat import ChatRequest, ChatResponse, Choice, ChoiceDelta, Ending, Started
from furca.core.constraints import Constraint, ToolChoice
from furca.core.errors import ProviderError
from furca.core.messages import Image
from furca.drivers.driver import Call, ChatDriver, Completing, Counting
from furca.drivers.registry import open_driver
from furca.drivers.scripted import ScriptedDriver
from furca.drivers.spec import ModelSpec

__all__ = [
    "Call",
    "ChatDriver",
    "ChatRequest",
    "ChatResponse",
    "Choice",
    "ChoiceDelta",
    "Completing",
    "Constraint",
    "Counting",
    "Ending",
    "Image",
    "LocalDriver",
    "ModelSpec",
    "ProviderError",
    "ScriptedDriver",
    "Started",
    "ToolChoice",
    "open_driver",
]

if TYPE_CHECKING:
    from furca.drivers.local import LocalDriver
else:

    def __getattr__(name: str) -> object:
        """The local driver brings in the whole runtime, which a hosted model does not need."""
        if name != "LocalDriver":
            raise AttributeError(f"module 'furca.drivers' has no attribute {name!r}")
        from furca.drivers.local import LocalDriver

        return LocalDriver
