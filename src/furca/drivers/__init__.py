"""One interface to any model that can chat."""

from furca.drivers.driver import Call, ChatDriver, Completing, Counting
from furca.drivers.local import LocalDriver

__all__ = ["Call", "ChatDriver", "Completing", "Counting", "LocalDriver"]
