"""Attaching an image in headless Chromium."""

import pytest

from tests.images.seeing import image, noise, saved
from tests.server.servers import command_line

pytestmark = pytest.mark.full

DROP = """([type, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "dropped", { type }));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def browser():
    from tests.server.test_page_in_browser import launched_browser

    with launched_browser() as launched:
        yield launched


def test_an_attached_image_is_shown_sent_and_kept_across_a_reload(browser, folder, model):
    from tests.server.test_page_in_browser import ask, button, configure, expect, settled, visit

    files = [
        {"name": f"{salt}.png", "mimeType": "image/png", "buffer": saved(noise(salt=salt))}
        for salt in (1, 0)
    ]
    with command_line("-m", folder, "--memory", "8MB") as server, visit(browser, server) as page:
        configure(page, max_tokens=6, temperature=0)
        page.evaluate(DROP, ["text/plain", "No picture."])
        expect(page.get_by_role("alert").first).to_contain_text("not a PNG")
        page.evaluate(DROP, ["image/png", "No picture."])
        expect(page.locator("#attached img")).to_have_count(1)
        ask(page, "What is it?")
        expect(page.get_by_role("alert").first).to_contain_text("not a whole PNG")
        button(page, "Remove image 1").click()

        with page.expect_file_chooser() as chooser:
            button(page, "Image").click()
        chooser.value.set_files(files)
        expect(page.locator("#attached img")).to_have_count(2)
        button(page, "Remove image 1").click()
        ask(page, "What is it?")
        shown = settled(page, 1)
        expect(page.locator("#attached img")).to_have_count(0)

        page.reload()
        assert settled(page, 1) == shown
        expect(page.locator("#chat img")).to_have_js_property("naturalWidth", 90)
        ((branch,),) = page.evaluate("Object.values(sessionStorage).map(JSON.parse)")
        sent = server.http.get(f"/furca/v1/{branch['path']}").json()
        ask(page, "Why?")
        settled(page, 2)
    expected = model.start([image(), "What is it?"], max_tokens=6, temperature=0).run()
    assert [token["logprob"] for token in sent["tokens"]] == expected.logprobs
