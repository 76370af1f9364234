"""The page, in headless Chromium."""

import json
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from apeira import Usage, assistant, create_agent, entry, run, user
from apeira.testing import scripted, tool_call
from support import apeira_process, say
from support.session_files import answer, exchanges, line, use, write_lines

HOSTILE = (
    "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    "<!-- ${script} $data <a href='javascript:window.ran = 1'>x</a>"
)


@pytest.fixture
async def browse(cli, tmp_path):
    """No test may make a request but for the page, or an error in its console."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    requests, errors = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page = await browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)

        async def browse(*name):
            cli("view", *name, "--no-open", "-o", tmp_path / "page.html")
            await page.goto((tmp_path / "page.html").as_uri())
            return page

        yield browse
        await browser.close()
    fetched = {each.partition("#")[0] for each in requests if not each.startswith("data:")}
    assert (fetched, errors) == ({(tmp_path / "page.html").as_uri()}, [])


PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
ANSWER = """## Plan
| a | b |
|--:|---|
| **1** | [site](https://example.com) |

```python
def paint(shed):  # Twice.
    return "green" * 2
```
"""
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((each) => each / 255)
    .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (e) => getComputedStyle(e).backgroundColor.endsWith(", 0)")
    ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
  const ratios = [...document.querySelectorAll("nav *, main *")].filter((e) => e.innerText)
    .map((e) => light(getComputedStyle(e).color) / light(behind(e)));
  return Math.min(...ratios.map((each) => Math.max(each, 1 / each)));
}"""


@pytest.fixture
def shed(cli, tmp_path):
    """An answer that another model has replaced, with an edit, a long result and a failure."""
    change = {"file_path": "a.py", "old_string": "same\nred", "new_string": "same\ngreen"}
    image = {"type": "image", "source": {"url": PIXEL}}
    output = json.dumps({"rows": ["row"] * 3000 + ["Zürich"]})
    first = line("old", "q", "assistant", "Red.", "m0")
    first["message"]["model"] = "older"
    lines = [
        line("q", None, "user", [{"type": "text", "text": "Which colour?"}, image]),
        first,
        line("e", "q", "assistant", [{**use("Edit")[0], "input": change}], "m1"),
        line("r", "e", "user", [{**answer("Edit")[0], "content": output}]),
        line("a", "r", "assistant", ANSWER, "m2"),
        line("again", "a", "user", "Again"),
        line("x", "again", "assistant", "API Error", "m3", isApiErrorMessage=True),
        {"type": "custom-title", "customTitle": "The shed"},
    ]
    for length in (2, None):  # So that `main` is the branch that was left.
        cli("import", write_lines(tmp_path / "s.jsonl", lines[:length]))
    cli(
        "import",
        write_lines(
            tmp_path / "t.jsonl", exchanges("Pears", sessionId="t", timestamp="2020-01-01")
        ),
    )


async def test_reading_an_answer_an_edit_and_their_tokens(shed, browse, as_json):
    page = await browse()
    await expect(page.locator(".conversation .name")).to_have_text(["The shed", "Pears"])
    await expect(page.locator(".branch").first).to_contain_text("branch-")
    await expect(page.locator(".assistant td strong")).to_have_text("1")
    await expect(page.locator(".assistant code .k").first).to_have_text("def")
    await expect(page.locator(".call del, .call ins")).to_have_text(["-red", "+green"])
    await expect(page.locator(".user img")).to_have_count(1)
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.click(".assistant .copy")
    assert (await page.evaluate("navigator.clipboard.readText()")).startswith("def paint(shed):")

    await page.get_by_label("Compare").select_option("main")
    captions = ["claude-x · 12 tokens"] * 2 + ["older · 12 tokens"]
    await expect(page.locator(".sides .caption")).to_have_text(captions)
    total = as_json("stats", "shed")["total"]
    await expect(page.locator("#heading p")).to_contain_text(
        f"{total['input_tokens'] + total['output_tokens']} tokens in all"
    )


async def test_searching_and_the_address(shed, browse):
    page = await browse()
    for query, matches in (
        ("SHED the", 1),
        ("colour again", 2),
        ("claude-", 2),
        ("nothing", 0),
        ("zürich", 1),
    ):
        await page.fill("#search", query)
        await expect(page.locator("#status")).to_contain_text(f"{matches} match")
    await page.click(".match")
    for move in (page.reload, page.go_back, page.go_forward):
        await move()
        await expect(page.locator(".found mark")).to_have_count(int(move != page.go_back))
    await expect(page.locator(".found mark")).to_be_in_viewport()
    await page.fill("#search", "colour")
    await page.click(".match")
    await expect(page.get_by_label("Branch", exact=True)).not_to_have_value("main")
    await page.fill("#search", "")
    await page.check("#troubled")
    await expect(page.locator(".match")).to_contain_text("API Error")


async def test_a_failed_turns_tokens_and_the_instructions(trip, browse):
    agent = create_agent(runner=scripted([Usage(7), ValueError("no")]), storage=trip.storage)
    with pytest.raises(ValueError, match="no"):
        await run(agent, user("Again"))
    page = await browse()
    await expect(page.locator(".event .caption")).to_have_text("7 tokens")
    await page.fill("#search", "wet weather")
    await page.press("#search", "Enter")
    await expect(page.locator(".instructions.found mark").first).to_have_text("wet")


async def test_the_keyboard(shed, browse):
    page = await browse()
    await expect(page.locator(".entry").first).to_be_visible()
    for key in ("/", *["ArrowDown"] * 4, "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#messages")).to_be_focused()
    for key in ("ArrowDown", "j"):
        await page.keyboard.press(key)
    await expect(page.locator(".entry:focus")).to_contain_text("Pears!")
    await page.keyboard.press("Escape")
    await expect(page.locator(".row:focus")).to_contain_text("Pears")


async def test_themes_last_and_have_contrast_and_a_phone_can_compare(shed, browse):
    page = await browse()
    for colour in ("rgb(255, 255, 255)", "rgb(27, 28, 31)"):
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", colour)
        await expect(page.locator(".call ins")).to_be_visible()
        assert await page.evaluate(CONTRAST) >= 4.5
        await page.click("#theme")
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.click(".conversation")
    await page.get_by_label("Compare").select_option("main")
    await expect(page.locator(".sides .pane")).to_have_count(2)
    upper, lower = [await each.bounding_box() for each in await page.locator(".sides .pane").all()]
    assert upper["y"] + upper["height"] <= lower["y"]
    assert await page.evaluate("messages.scrollWidth") <= 390


async def test_text_never_runs(repo, on_git, browse):
    session = on_git(repo)
    await session.fork("<img/src=x/onerror=ran=1>")
    links = "[a](javascript:ran=1) ![b](https://example.com/b.png) [c](data:text/html,x) <x:y>"
    call = {
        **tool_call("f", **{HOSTILE: HOSTILE, "old_string": HOSTILE, "new_string": "<b>"}),
        "name": HOSTILE,
    }
    said = (user(HOSTILE), assistant(f"{HOSTILE} {links}\n```<b>\n{HOSTILE}\n```"), call)
    await session.storage.append(entry(HOSTILE, HOSTILE), *(entry("input", each) for each in said))
    page = await browse()
    await page.fill("#search", "<img")
    await expect(page.locator(".user .body")).to_have_text(HOSTILE)
    await expect(page.locator(".body a")).to_have_text(["[image: b]"])
    assert await page.evaluate(
        "[window.ran, document.querySelectorAll('img, .body b').length]"
    ) == [None, 0]


async def test_a_long_branch_has_its_start_an_outline_and_every_match(repo, on_git, browse):
    await say(on_git(repo, bare=True), *(f"word {number}." for number in range(10_000)))
    page = await browse()
    await expect(page.locator(".entry")).to_have_count(100)
    await expect(page.locator(".entry").last).to_be_in_viewport()
    await page.get_by_role("button", name="Start").click()
    await expect(page.locator(".found")).to_contain_text("word 0.")
    await page.get_by_label("Outline").select_option(index=4322)
    await expect(page.locator(".found", has_text="word 4321.")).to_be_in_viewport()
    await page.fill("#search", "word 99")
    await expect(page.locator("#status")).to_have_text("280 matches")
    while await page.locator(".match").count() < 280:
        await page.locator(".match").last.scroll_into_view_if_needed()


async def test_one_conversation_to_share_has_nothing_else(trip, shed, tmp_path, browse):
    await expect((await browse("pears")).locator(".conversation")).to_have_count(1)
    assert "colour" not in (tmp_path / "page.html").read_text()
    await browse("rainy")
    assert "Add a dinner" not in (tmp_path / "page.html").read_text()


def test_it_is_private_and_opened_in_the_users_browser(trip, repo, monkeypatch):
    monkeypatch.setenv("BROWSER", "echo opening %s")
    file = repo / ".git/apeira/cache/view.html"
    assert f"opening {file.as_uri()}" in apeira_process("-C", repo, "view").stdout
    assert file.stat().st_mode & 0o777 == 0o600
