import furca
from furca.drivers import ScriptedDriver
from tests.agents.support import calling
from tests.docs.pages import PAGES
from tests.drivers.provider import Streamed
from tests.drivers.streams import events


def test_the_code_on_the_drivers_page_runs(provider, capsys):
    provider.answer(Streamed(events("openai", "Red.", cached=40)))
    PAGES["drivers.md"].run()
    assert capsys.readouterr().out == "Red.Red.  () stop\n50 40 9\n"


def test_the_code_on_the_agents_page_runs(tmp_path, monkeypatch, capsys):
    count = calling(("count_stock", {"item": "Pears"}))
    driver = ScriptedDriver([count, lambda asked: asked.messages[-1].content, count, "Oh."])
    agent = furca.Agent
    monkeypatch.setattr(furca, "Agent", lambda **options: agent(driver, **options))
    monkeypatch.setattr("builtins.input", lambda _: "n")
    monkeypatch.chdir(tmp_path)
    PAGES["agents.md"].run()
    assert capsys.readouterr().out == "37\n"
    assert "The user said no." in driver.requests[-1].messages[-1].content
