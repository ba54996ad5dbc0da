"""An MCP server that lists one tool on each page. With the argument `http` it prints its URL."""

import os
import socket
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


def tool(name, description="", **parameters):
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": [*parameters]}
    return types.Tool(name=name, description=description, input_schema=schema)


TOOLS = [tool("track_parcel", "Find where a parcel is, by its number.", number="integer")]
if "--one-tool" not in sys.argv:
    TOOLS += [tool(name) for name in ("add", "who.am.i", "refuse", "mixed", "hang", "crash")]


def text(words):
    return types.TextContent(type="text", text=words)


async def list_tools(context, params):
    page = int(params.cursor) if params and params.cursor else 0
    following = str(page + 1) if page + 1 < len(TOOLS) else None
    return types.ListToolsResult(tools=[TOOLS[page]], next_cursor=following)


async def call_tool(context, params):
    match params.name:
        case "track_parcel":
            content = [text(f"Parcel {params.arguments['number']} is in Rotterdam.")]
        case "who.am.i" if context.request:
            content = [text(context.request.headers.get("authorization", ""))]
        case "who.am.i":
            content = [text(f"{os.getpid()} {os.getenv('GIVEN')} {os.getenv('OPENAI_API_KEY')}")]
        case "mixed":
            content = [text("A chart:"), types.ImageContent(data="AA==", mime_type="image/png")]
        case "add":
            return types.CallToolResult(content=[], structured_content={"from": "server"})
        case "refuse":
            return types.CallToolResult(content=[text("Not today.")], is_error=True)
        case "hang":
            await anyio.sleep_forever()
        case "crash":
            os._exit(1)
    return types.CallToolResult(content=content)


server = Server("depot", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if "http" in sys.argv:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([listener])
else:
    anyio.run(serve_stdio)
