"""Tools, calls and results as text, in the hermes dialect, for templates that cannot show them."""

import json
from collections.abc import Sequence

from furca.core.conversation import arguments_text, tool_to_dict
from furca.core.messages import Tool, ToolCall

# Small models follow the layout that they were tuned on far better than any wording: the tools as
# one JSON list, and the calls as one JSON list inside a single pair of tags.
_INSTRUCTIONS = """\
You are a helpful assistant who can call functions. Read the user's request and decide whether \
one of the functions below does what is asked. If one does, call it, and take its arguments from \
the request. If none does, call nothing and answer the request yourself in plain words. The result \
of a call comes back inside <tool_response></tool_response>; use it to answer in plain words.

You have access to the following tools:
<tools>TOOLS</tools>

To call functions, reply in exactly this format, with no other text:
<tool_call>[
{"name": "function_name", "arguments": {"parameter": "value"}}
]</tool_call>"""


def describe_tools(tools: Sequence[Tool]) -> str:
    listing = json.dumps([tool_to_dict(tool) for tool in tools], ensure_ascii=False)
    return _INSTRUCTIONS.replace("TOOLS", listing)


def write_calls(calls: Sequence[ToolCall], *, as_list: bool) -> str:
    """`as_list` follows `describe_tools`. A template's own prompt asks for tags around each."""
    objects = [
        f'{{"name": {json.dumps(call.name, ensure_ascii=False)}, '
        f'"arguments": {arguments_text(call)}}}'
        for call in calls
    ]
    if as_list:
        return f"<tool_call>[{', '.join(objects)}]</tool_call>"
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in objects)


def write_result(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"
