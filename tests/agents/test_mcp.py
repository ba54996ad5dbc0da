import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

import furca
from furca.agents import MCP, Agent, ToolError, ToolResult
from furca.drivers import ScriptedDriver
from tests.agents.support import ADD, PATIENCE, SERVER, add, calling, texts

TRACK = ("track_parcel", {"number": 7})
WHO = ("who_am_i", {})


def test_a_server_over_stdio(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-servers")
    everything = [TRACK, WHO, ADD, ("depot_add", {}), ("refuse", {}), ("mixed", {})]
    replies = [calling(*everything), "Done.", calling(TRACK, ("hang", {})), calling(WHO), "Done."]

    async def notebook_cell():
        server = MCP(SERVER, env={"GIVEN": "given"}, connect_seconds=PATIENCE)
        with Agent(ScriptedDriver(replies), [server, add]) as agent:
            assert len(agent.tools) == 8
            first = await agent.run_async("Go.")
            hung = agent.run("Hang.", on_event=lambda e: type(e) is ToolResult and agent.cancel())
            return first, hung, agent.run("Still there?")

    first, hung, last = asyncio.run(notebook_cell())
    tracked, who, *rest = texts(first)
    process_id, *environment = who.split()
    assert (tracked, environment) == ("Parcel 7 is in Rotterdam.", ["given", "None"])
    assert rest[:3] == ["3", '{"from": "server"}', "Error: Not today."]
    assert rest[3].startswith("A chart:\n[The tool also returned image")
    assert [result.is_error for result in hung.tool_results] == [False, True]
    assert texts(last) == [who]
    assert not psutil.pid_exists(int(process_id))


@pytest.mark.full
def test_a_server_that_dies_gives_errors_and_the_turn_goes_on():
    replies = [calling(("crash", {})), calling(TRACK), "Sorry."]
    with Agent(ScriptedDriver(replies), [MCP(SERVER, connect_seconds=PATIENCE)]) as agent:
        turn = agent.run("Go.")
    assert ["The MCP server failed" in text for text in texts(turn)] == [True, True]


def test_a_server_over_http():
    with subprocess.Popen([*SERVER, "http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            server = MCP(url, headers={"Authorization": "Bearer k\n"}, connect_seconds=PATIENCE)
            with Agent(ScriptedDriver([calling(TRACK, WHO), "Done."] * 2), [server]) as agent:
                assert len(agent.tools) == 7
                assert texts(agent.run("Go.")) == ["Parcel 7 is in Rotterdam.", "Bearer k"]
                process.kill()
                process.wait()
                assert all(result.is_error for result in agent.run("Again.").tool_results)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (MCP("no-such-program --key secret"), "no-such-program"),
        (MCP([sys.executable, "-c", "exit('Set a token.')"]), "last words: Set a token"),
        (MCP([sys.executable, "-c", "open(0).read()"], connect_seconds=0.2), "did not list"),
    ],
)
def test_a_command_that_is_no_server_is_a_clear_error(server, words):
    with pytest.raises(ToolError, match=words) as caught:
        Agent(ScriptedDriver([]), [server])
    assert "secret" not in f"{caught.value} {server}"


def test_an_address_that_refuses_is_named_without_its_keys():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        server = MCP(f"http://me:secret@{address}/mcp?key=secret", headers={"Key": "secret"})
        with pytest.raises(ToolError, match=address) as caught:
            Agent(ScriptedDriver([]), [server])
    assert "secret" not in f"{caught.value} {server}"


@pytest.mark.parametrize(
    ("server", "options"),
    [("", {}), ("a 'b", {}), (5, {}), ("a", {"headers": {"A": "b"}}), ("http://a", {"cwd": "."})],
)
def test_a_server_that_is_badly_described_is_refused(server, options):
    with pytest.raises(furca.InvalidInputError):
        MCP(server, **options)


def test_only_a_server_needs_the_sdk_and_its_absence_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "furca.agents.mcp_client", raising=False)
    Agent(ScriptedDriver([]), [add]).close()
    with pytest.raises(furca.UnsupportedError, match=r"pip install .*'mcp"):
        Agent(ScriptedDriver([]), [MCP(SERVER)])
