"""A model and its tools in a loop, with a log that is the loop's only state."""

from furca.agents.agent import Agent
from furca.agents.history import ToolResult, TurnResult
from furca.agents.hooks import DeniedError, Deny
from furca.agents.mcp_servers import MCP
from furca.agents.records import Step
from furca.agents.tools import ToolError

__all__ = ["MCP", "Agent", "DeniedError", "Deny", "Step", "ToolError", "ToolResult", "TurnResult"]
