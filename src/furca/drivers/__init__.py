"""One interface to any model that can chat, local or hosted."""

from importlib import import_module
from typing import TYPE_CHECKING

from furca.core.chat import ChatRequest, ChatResponse, Choice, ChoiceDelta, Ending, Started
from furca.core.constraints import Constraint, ToolChoice
from furca.core.errors import ProviderError
from furca.core.messages import Image
from furca.drivers.driver import Call, ChatDriver, Completing, Counting, Embedding
from furca.drivers.registry import open_driver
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
    "Embedding",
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
    from furca.drivers.scripted import ScriptedDriver
else:
    # These bring in the whole runtime and `wire`, which would slow the start of other programs.
    _LAZY = {"LocalDriver": "local", "ScriptedDriver": "scripted"}

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'furca.drivers' has no attribute {name!r}")
        return getattr(import_module(f"furca.drivers.{_LAZY[name]}"), name)
