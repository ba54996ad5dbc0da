"""A connection to an MCP server. The only module that imports the SDK."""

import asyncio
import functools
import json
import os
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TextIO

import httpx2

from furca.agents.background import BackgroundLoop
from furca.agents.mcp_servers import MCP
from furca.agents.tools import BoundTool, ToolError, describe
from furca.core import extras
from furca.core.messages import Tool

try:
    from mcp import Client, StdioServerParameters, types
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client
except ImportError as error:
    raise extras.missing("mcp", "An MCP server") from error

_MOST_PAGES = 1000
_STDERR_TAIL_BYTES = 300


class Connection:
    """Opens at once, in the background, and stays open until that loop closes."""

    def __init__(self, server: MCP, background: BackgroundLoop) -> None:
        self._server = server
        self._background = background
        self._opened: Future[tuple[str, list[BoundTool]]] = Future()
        self._task = background.submit(self._stay_open())

    def listing(self) -> tuple[str, list[BoundTool]]:
        """The server's own name, and its tools."""
        seconds = self._server._connect_seconds
        try:
            return self._opened.result(seconds)
        except TimeoutError:
            raise ToolError(
                f"The MCP server {self._server._label} did not list its tools in {seconds:g} "
                "seconds. Check that it is an MCP server, or raise connect_seconds."
            ) from None

    async def _stay_open(self) -> None:
        """One task enters and leaves the client, as the SDK requires."""
        # A notebook's stderr is no file for a child to write to, and a terminal's has other uses.
        with tempfile.TemporaryFile("a+") as stderr:
            try:
                async with _client(self._server, stderr) as client:
                    tools = [self._bound(client, tool) async for tool in _all_tools(client)]
                    name = client.server_info.name if client.server_info else "mcp"
                    self._opened.set_result((name, tools))
                    await asyncio.Event().wait()
            except Exception as error:
                if not self._opened.done():
                    self._opened.set_exception(self._failure(error, stderr))

    def _bound(self, client: Client, tool: types.Tool) -> BoundTool:
        spec = Tool(tool.name, tool.description or "", tool.input_schema)
        return BoundTool(spec, functools.partial(self._call, client, tool.name))

    async def _call(self, client: Client, name: str, arguments: dict[str, Any]) -> str:
        try:
            calling = self._background.submit(client.call_tool(name, arguments))
            result = await asyncio.wrap_future(calling)
        except Exception as error:
            raise ToolError(f"The MCP server failed: {self._cause(error)}") from None
        text = "\n".join(map(_text_of, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text

    def _failure(self, error: Exception, stderr: TextIO) -> ToolError:
        start = max(os.fstat(stderr.fileno()).st_size - _STDERR_TAIL_BYTES, 0)
        tail = os.pread(stderr.fileno(), _STDERR_TAIL_BYTES, start).decode(errors="replace")
        said = "".join(f" Its last words: {line}" for line in tail.strip().splitlines()[-1:])
        check = "its URL and headers, and that it runs" if self._server._url else "the command"
        return ToolError(
            f"Cannot use the MCP server {self._server._label}: {self._cause(error).rstrip('.')}. "
            f"Check {check}.{said}"
        )

    def _cause(self, error: Exception) -> str:
        cause = describe(error).partition("\n")[0]
        return cause.replace(self._server._url, self._server._label) if self._server._url else cause


@asynccontextmanager
async def _client(server: MCP, stderr: TextIO) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        if server._url:
            # A tool may take any time. The turn's limit is what bounds it.
            timeout = httpx2.Timeout(server._connect_seconds, read=None)
            http = httpx2.AsyncClient(headers=server._headers, timeout=timeout)
            transport = streamable_http_client(
                server._url,
                http_client=await stack.enter_async_context(http),
                keep_open_on_network_error=True,
            )
        else:
            program, *arguments = server._command
            process = StdioServerParameters(
                command=program, args=arguments, env=server._env, cwd=server._cwd
            )
            transport = stdio_client(process, stderr)
        yield await stack.enter_async_context(Client(transport))


async def _all_tools(client: Client) -> AsyncIterator[types.Tool]:
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return
    raise ToolError(f"its list of tools has over {_MOST_PAGES:,} pages")


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[A link to {block.uri}]"
    return f"[The tool also returned {block.type} content, which cannot be shown as text.]"
