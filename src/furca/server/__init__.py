"""One HTTP server for OpenAI, Anthropic and Ollama clients."""

from furca.server.process import serve
from furca.server.settings import Settings

__all__ = ["Settings", "serve"]
