"""The page in headless Chromium: on a real model, and on a scripted one where the words matter."""

import json
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import furca
from tests.server.servers import Controlled, command_line, until

pytestmark = pytest.mark.full

QUESTION = "Write a story about a lighthouse."
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>é😀</b>&amp;'
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
PATIENCE_MS = 60_000


@contextmanager
def launched_browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium, such as Debian's package `chromium`."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def browser():
    with launched_browser() as launched:
        yield launched


@pytest.fixture(scope="module")
def real(smol_135m):
    with command_line("-m", smol_135m, "--memory", "200MB", "--no-disk-cache") as server:
        yield server


@pytest.fixture(scope="module")
def shared_script():
    with Controlled({"m": {"context": 2048}}) as server:
        yield server


@pytest.fixture
def scripted(shared_script):
    shared_script.reset()
    return shared_script


@contextmanager
def visit(browser, server, **options):
    """Fails if the page throws, breaks its policy, or asks anyone but the server for anything."""
    faults, addresses = [], []
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
        page.goto(server.url)
        yield page
    # A refusal by the server is logged too, and is for each test to judge.
    assert [each for each in faults if not str(each).startswith("Failed to load resource")] == []
    assert all(address.startswith(server.url) for address in addresses)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).last


def configure(page, **settings):
    button(page, "Settings").click()
    for name, value in settings.items():
        page.locator(f"[name={name}]").fill(str(value))
    button(page, "Apply").click()


def ask(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def tokens(page):
    return page.locator("#chat article").last.locator(".token")


def settled(page, branches):
    """The tokens of the reply, once the tree has this many branches and none is growing."""
    expect(page.get_by_role("treeitem")).to_have_count(branches)
    expect(page.locator(".running")).to_have_count(0)
    return tokens(page).all_text_contents()


def generate(server, path="generations", **body):
    reply = server.http.post(f"/furca/v1/{path}", json=body | {"run": True})
    assert reply.is_success, reply.text
    return reply.json()


def texts(generation):
    return [token["text"] for token in generation["tokens"]]


def story(server):
    messages = [{"role": "user", "content": QUESTION}]
    return generate(server, messages=messages, seed=3, max_tokens=16, top_logprobs=8)


def tell_story(page):
    configure(page, seed=3, max_tokens=16)
    ask(page, QUESTION)
    return settled(page, 1)


def test_it_chats_forks_from_an_alternative_and_opens_the_heat_map(browser, real):
    plain = story(real)
    own = plain["tokens"][4]
    rank, other = next((n, t) for n, t in enumerate(own["alternatives"]) if t["id"] != own["id"])
    forked = generate(real, f"generations/{plain['id']}/fork", at=4, force=other["id"])
    lens = real.http.post(f"/furca/v1/generations/{forked['id']}/lens", json={"stop": 5}).json()

    with visit(browser, real) as page:
        assert tell_story(page) == texts(plain)
        shades = tokens(page).evaluate_all(
            "all => all.map(t => getComputedStyle(t.lastChild).background)"
        )
        opacity = [float(shade.partition("/")[2].partition(")")[0] or 0) for shade in shades]
        chances = [token["probability"] for token in plain["tokens"]]
        assert opacity[chances.index(min(chances))] == max(opacity) > 0.3 > min(opacity)

        tokens(page).nth(4).click()
        option = page.locator("#alternatives .choice").nth(rank)
        expect(option).to_contain_text(f"{other['probability']:.1%}")
        option.click()
        assert settled(page, 2) == texts(forked) != texts(plain)

        button(page, "Lens").click()
        rows = page.get_by_role("grid").locator("tbody tr")
        expect(rows).to_have_count(30)
        for layer in (0, 20, 29):
            best = lens["columns"][4]["layers"][layer][0]
            cell = rows.nth(29 - layer).locator("td").nth(4)
            share = cell.evaluate("cell => cell.style.getPropertyValue('--share')")
            assert float(share) == best["probability"]
            assert best["text"].strip() in cell.text_content()

        button(page, "Compare").click()
        expect(page.locator("#compare")).to_contain_text("They share their first 4 tokens")
        both = page.locator("#compare .token").all_text_contents()
        assert both == texts(forked) + texts(plain)

        page.get_by_role("treeitem").first.click()
        expect(tokens(page)).to_have_text(texts(plain))
        ask(page, "Shorter, please.")
        settled(page, 3)
        latest = real.http.get("/furca/v1/generations").json()["data"][-1]["id"]
        sent = real.http.get(f"/furca/v1/generations/{latest}").json()["messages"]
        assert [each["content"] for each in sent] == [QUESTION, plain["text"], "Shorter, please."]


def test_a_snapshot_is_saved_opened_and_continued(browser, real, smol_135m, tmp_path):
    with visit(browser, real) as page:
        told = tell_story(page)
        with page.expect_download() as download:
            button(page, "Save").click()
        download.value.save_as(tmp_path / "story.furca")

    with furca.load(smol_135m, memory="100MB") as model:
        saved = model.load_generation(tmp_path / "story.furca")
        assert saved.text == "".join(told)
        longer = saved.snapshot().fork(max_tokens=24).run().text
        model.start(furca.Raw("One, two,"), max_tokens=3, seed=1).run().save(tmp_path / "raw.furca")
    (tmp_path / "damaged.furca").write_bytes((tmp_path / "story.furca").read_bytes()[:-1])

    def choose(name):
        with page.expect_file_chooser() as chooser:
            button(page, "Open").click()
        chooser.value.set_files(tmp_path / name)

    with visit(browser, real) as page:
        choose("damaged.furca")
        expect(page.locator("#error")).to_contain_text("damaged.furca could not be opened")
        choose("story.furca")
        assert settled(page, 1) == told
        expect(page.locator(".message")).to_have_text(QUESTION)
        configure(page, max_tokens=8)
        button(page, "Continue").click()
        expect(tokens(page)).to_have_count(24)
        assert "".join(settled(page, 1)) == longer

        choose("raw.furca")  # It was saved with no alternatives.
        expect(page.locator(".message")).to_contain_text("One, two,")
        tokens(page).first.click()
        expect(page.locator("#alternatives .choice").nth(7)).to_be_visible()


def test_a_reply_that_was_begun_for_the_model_stays_one_turn(browser, real, tmp_path):
    begun = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "Once"}]
    rest = generate(real, messages=begun, continue_last=True, seed=3, max_tokens=3)
    file = tmp_path / "begun.furca"
    file.write_bytes(real.http.get(f"/furca/v1/generations/{rest['id']}/file").content)
    with visit(browser, real) as page:
        configure(page, max_tokens=1)
        page.locator("#file").set_input_files(file)
        settled(page, 1)
        with page.expect_request("**/generations") as sent:
            ask(page, "Go on.")
        settled(page, 2)
    contents = [each["content"] for each in sent.value.post_data_json["messages"]]
    assert contents == [QUESTION, "Once" + rest["text"], "Go on."]


def test_the_keyboard_alone_is_enough(browser, real):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def tab_to(selector, key):
        for _ in range(20):
            press(key)
            if page.evaluate("css => document.activeElement.matches(css)", selector):
                return
        raise AssertionError(f"{key} never reached {selector}.")

    with visit(browser, real) as page:
        tab_to("#show-settings", "Shift+Tab")
        press("Enter", "Tab", "Tab", "1", "6", "Tab", "3", "Enter")
        tab_to("#message", "Tab")
        page.keyboard.type(QUESTION)
        press("Enter")
        first = settled(page, 1)
        assert first == texts(story(real))

        tab_to(".token", "Shift+Tab")
        press("ArrowRight", "ArrowRight", "Enter", "Escape")
        expect(tokens(page).nth(2)).to_be_focused()
        press("Enter", "ArrowDown", "Enter")
        second = settled(page, 2)
        assert second[:2] == first[:2]
        assert second[2] != first[2]

        expect(tokens(page).nth(1)).to_be_focused()
        press("Enter", "End", "Enter")
        expect(page.locator("#heat-map[aria-busy=false] td").first).to_be_visible()
        tab_to("td", "Tab")
        press("ArrowDown", "ArrowRight")
        expect(page.locator("#lens-details")).to_contain_text("Token 3 at layers.28.residual")

        tab_to("[role=treeitem]", "Shift+Tab")
        press("c", "ArrowUp")
        expect(page.locator("#compare .token")).to_have_text(first + second)
        page.once("dialog", lambda dialog: dialog.accept())
        press("ArrowDown", "Delete")
        assert settled(page, 1) == first
        expect(page.get_by_role("treeitem")).to_be_focused()


def test_reasoning_and_calls_are_apart_and_markup_stays_text(browser, scripted):
    arguments = {"city": MARKUP}
    call = json.dumps({"name": "weather", "arguments": arguments}, ensure_ascii=False)
    scripted.say(f"<think>Hm {MARKUP}</think>Look: {MARKUP}<tool_call>\n{call}\n</tool_call>")
    with visit(browser, scripted) as page:
        configure(page, tools="[{")
        expect(page.locator("#settings-error")).to_contain_text("The tools are not JSON")
        button(page, "Cancel").click()
        configure(page, tools=json.dumps(TOOLS))
        ask(page, MARKUP)
        settled(page, 1)
        expect(page.get_by_role("group", name="Reasoning")).to_have_text(
            f"<think>Hm {MARKUP}</think>"
        )
        expect(page.get_by_role("group", name="Answer")).to_have_text(f"Look: {MARKUP}")
        expect(page.get_by_role("group", name="Tool call")).to_contain_text('"weather"')
        name, _, shown = page.locator(".card .code").first.text_content().partition(" ")
        assert (name, json.loads(shown)) == ("weather", arguments)

        scripted.say("It is cold.")
        page.get_by_label("Result of weather").fill("Minus 3")
        button(page, "Send result").click()
        assert "".join(settled(page, 2)).startswith("It is cold.")
        assert "Minus 3" in scripted.seen()["prompt"]

        button(page, "Compare").click()
        expect(page.locator("#compare")).to_contain_text(MARKUP)
        expect(page.locator(".message.user")).to_have_text(MARKUP)
        expect(page.locator("#columns :is(script, b, img[src=x])")).to_have_count(0)
        assert page.title() == "Furca"


def test_a_reply_streams_stops_and_goes_on(browser, scripted):
    reply = "abcdefghij" * 20
    scripted.say(reply)
    scripted.allow(5)
    with visit(browser, scripted) as page:
        ask(page, "Hi")
        expect(tokens(page)).to_have_text(list("abcde"))
        expect(page.locator("#queue")).to_have_text("1 running, 0 waiting")
        expect(page.locator("#cache")).to_contain_text("B of ")
        waiting = scripted.seen()["commands"]
        button(page, "Stop").click()
        until(lambda: scripted.seen()["commands"] > waiting)
        scripted.allow(None)
        assert 5 <= len(settled(page, 1)) < len(reply)
        button(page, "Continue").click()
        expect(page.get_by_role("group", name="Answer")).to_contain_text(reply)
        # Speed covers only the last moments, so the model is kept busy until the page has it.
        until(lambda: scripted.post() and "tokens/s" in page.locator("#speed").text_content())


def test_errors_are_shown_and_nothing_is_lost(browser, scripted):
    with visit(browser, scripted) as page:
        ask(page, "x" * 3000)
        expect(page.locator("#error")).to_contain_text("2048 tokens")
        expect(page.get_by_label("Message")).to_have_value("x" * 3000)
        expect(page.get_by_role("treeitem")).to_have_count(0)

        scripted.say("Half", True)
        ask(page, "Hi")
        assert "".join(settled(page, 1)) == "Half"
        expect(page.locator(".reply > .problem")).to_be_visible()
        assert page.locator("#error-text").text_content() in page.locator(".reply").text_content()


def test_branches_outlive_a_reload_and_the_servers_copy(browser, scripted):
    with visit(browser, scripted) as page:
        ask(page, "Hi")
        said = settled(page, 1)
        button(page, "Retry").click()
        settled(page, 2)
        downloads = []
        page.on("requestfinished", lambda r: r.url.endswith("/file") and downloads.append(r))
        page.reload()
        assert settled(page, 2) == said
        until(lambda: page.title() and len(downloads) >= 2)  # Events arrive only during a call.

        for each in scripted.http.get("/furca/v1/generations").json()["data"]:
            scripted.http.delete(f"/furca/v1/generations/{each['id']}")
        button(page, "Retry").click()
        assert settled(page, 3) == said
        expect(page.locator("#error")).to_be_hidden()


def test_it_asks_for_the_key_and_says_when_the_server_has_gone(browser):
    with Controlled(api_keys=["the-key"]) as server, visit(browser, server) as page:
        page.get_by_role("textbox", name="API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#key-error")).to_have_text("The server did not accept that key.")
        page.get_by_role("textbox", name="API key").fill("the-key")
        page.keyboard.press("Enter")
        ask(page, "Hi")
        assert "".join(settled(page, 1)).startswith("Ready.")

        server.stop()
        expect(page.locator("#speed")).to_have_text("server offline")
        ask(page, "Still there?")
        expect(page.locator("#error")).to_contain_text("cannot be reached")
        expect(page.get_by_label("Message")).to_have_value("Still there?")


def test_it_fits_a_narrow_window_and_follows_dark_mode(browser, scripted):
    def background():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0])

    scripted.say("x" * 200)
    window = {"viewport": {"width": 360, "height": 640}, "color_scheme": "dark"}
    with visit(browser, scripted, **window) as page:
        ask(page, "y" * 200)
        settled(page, 1)
        tokens(page).nth(30).click()
        box = page.get_by_role("dialog", name="Alternatives").bounding_box()
        assert 0 <= box["x"] <= 360 - box["width"]
        assert 0 <= box["y"] <= 640 - box["height"]
        page.keyboard.press("Escape")
        widest = "all => Math.max(...all.map(each => each.scrollWidth))"
        assert page.locator("html, #scroller").evaluate_all(widest) <= 360

        assert background() < 50
        button(page, "Settings").click()
        page.get_by_label("Theme").select_option("Light")
        button(page, "Apply").click()
        assert background() > 200
