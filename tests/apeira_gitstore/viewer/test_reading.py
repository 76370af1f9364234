"""How the page shows what was said."""

import pytest
from playwright.async_api import expect

from apeira import Usage, assistant, create_agent, entry, run, user
from apeira.testing import scripted, tool_call
from support import say

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = (
    "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    "<!-- ${script} $data <a href='javascript:window.ran = 1'>x</a>"
)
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


async def test_an_answer_an_edit_and_two_branches_side_by_side(shed, open_file):
    page = await open_file()
    await expect(page.locator(".conversation .name")).to_have_text(["The shed", "Pears"])
    await expect(page.locator(".branch").first).to_contain_text("branch-")
    await expect(page.locator(".assistant td strong")).to_have_text("1")
    await expect(page.locator(".assistant code .k").first).to_have_text("def")
    await expect(page.locator(".user img")).to_have_count(1)
    await page.click(".call .fold")
    await expect(page.locator(".call del, .call ins")).to_have_text(["-red", "+green"])

    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.click(".assistant .copy")
    await expect(page.locator(".assistant .copy")).to_have_text("Copied")
    assert (await page.evaluate("navigator.clipboard.readText()")).startswith("def paint(shed):")
    code = await page.locator(".assistant pre code").bounding_box()
    button = await page.locator(".assistant .copy").bounding_box()
    assert code["x"] + code["width"] <= button["x"]

    await page.get_by_label("Compare").select_option("main")
    captions = ["claude-x · 12 tokens", "older · 12 tokens"]
    await expect(page.locator(".sides .assistant .caption")).to_have_text(captions)
    await page.set_viewport_size({"width": 390, "height": 800})
    upper, lower = [await each.bounding_box() for each in await page.locator(".sides .pane").all()]
    assert upper["y"] + upper["height"] <= lower["y"]
    assert await page.evaluate("messages.scrollWidth") <= 390


async def test_themes_last_and_have_contrast(shed, open_file):
    page = await open_file()
    await page.click(".call .fold")
    await page.click("#filters summary")
    for colour in ("rgb(255, 255, 255)", "rgb(27, 28, 31)"):
        await page.reload()
        await expect(page.locator("body")).to_have_css("background-color", colour)
        await expect(page.locator(".call ins")).to_be_visible()
        assert await page.evaluate(CONTRAST) >= 4.5
        await page.click("#theme")


async def test_a_failed_turns_tokens_and_the_instructions(trip, open_file):
    agent = create_agent(runner=scripted([Usage(7), ValueError("no")]), storage=trip.storage)
    with pytest.raises(ValueError, match="no"):
        await run(agent, user("Again"))
    page = await open_file()
    await expect(page.locator(".event .caption")).to_have_text("7 tokens")
    await page.fill("#search", "wet weather")
    await page.press("#search", "Enter")
    await expect(page.locator(".instructions.found mark").first).to_have_text("wet")


async def test_text_can_be_read_and_found_as_it_was_written(claude, imported, browse):
    prompt = (
        "Why, at https://example.com/a_(b)?x=1. *Look*:\n```python\nif 1 < 2:\n```\n    indented"
    )
    session = claude("s").add("user", prompt).call("Price", '{"price":1.10,"big":1e3}', sku=2.50)
    session.add("assistant", "**Yes**: pkg/__init__.py has 2*3*4, and `a`b.")
    imported(session, claude("other").exchange("Is 1.1 less than 234?"))
    page = await browse()
    for query, place in [
        ("1.10", ".call"),
        ("2*3*4", ".assistant"),
        ("pkg/__init__.py", ".assistant"),
    ]:
        await page.fill("#search", query)
        await page.press("#search", "Enter")
        await expect(page.locator(f"{place}.found mark").first).to_have_text(query)
    await expect(page.locator(".assistant .body")).to_have_text(
        "Yes: pkg/__init__.py has 2*3*4, and ab."
    )
    await expect(page.locator(".user pre .k")).to_have_text("if")
    assert await page.locator(".user .plain").last.text_content() == "    indented"
    await expect(page.locator(".user .body")).to_contain_text("*Look*")
    await expect(page.locator(".user .body a")).to_have_attribute(
        "href", "https://example.com/a_(b)?x=1"
    )

    await expect(page.locator(".result")).to_have_text('{ "price": 1.10, "big": 1e3 }')
    await page.click(".call .written")
    await expect(page.locator(".result")).to_have_text('{"price":1.10,"big":1e3}')
    # Where the marks of Markdown are what was looked for, the hit opens as written.
    await page.fill("#search", "**Yes**")
    await page.locator(".match", has_text="**Yes**").click()
    await expect(page.locator(".found mark")).to_have_text("**Yes**")


async def test_text_never_runs(repo, on_git, browse):
    session = on_git(repo)
    await session.fork("<img/src=x/onerror=ran=1>")
    links = "[a](javascript:ran=1) ![b](https://example.com/b.png) [c](data:text/html,x) <x:y>"
    arguments = {HOSTILE: HOSTILE, "old_string": HOSTILE, "new_string": "<b>", "path": HOSTILE}
    call = {**tool_call("f", **arguments), "name": HOSTILE}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": HOSTILE}
    fenced = f"{HOSTILE}\n```<b>\n{HOSTILE}\n```"
    said = (user(HOSTILE), user(fenced), assistant(f"{links} {fenced}"), call, result)
    inputs = (entry("input", each, meta={"model": HOSTILE}) for each in said)
    await session.storage.append(entry(HOSTILE, HOSTILE), *inputs)
    page = await browse(q="<img")
    await page.click(".call .fold")
    await expect(page.locator(".match")).to_have_count(6)
    await expect(page.locator(".user .body").first).to_have_text(HOSTILE)
    await expect(page.locator(".result")).to_have_text(HOSTILE)
    await expect(page.locator(".body a")).to_have_text(["[image: b]"])
    traces = "[window.ran, document.querySelectorAll('img, .body b').length]"
    assert await page.evaluate(traces) == [None, 0]
    await page.click("#overview-link")
    await expect(page.locator(".rank", has_text="onerror").first).to_be_visible()
    assert await page.evaluate(traces) == [None, 0]


async def test_a_long_branch_has_its_start_an_outline_and_every_match(repo, on_git, open_file):
    await say(on_git(repo, bare=True), *(f"word {number}." for number in range(1000)))
    page = await open_file()
    await expect(page.locator(".entry")).to_have_count(100)
    await expect(page.locator(".entry").last).to_be_in_viewport()
    await page.get_by_role("button", name="Show earlier (900)").click()
    await expect(page.locator(".entry")).to_have_count(200)
    await expect(page.locator(".entry", has_text="word 900.")).to_be_in_viewport()
    for _ in range(2):
        await page.get_by_role("button", name="Start").click()
        await expect(page.locator(".found", has_text="word 0.")).to_be_in_viewport()
        await page.locator(".entry").last.scroll_into_view_if_needed()
    await page.get_by_label("Outline").select_option(index=433)
    await expect(page.locator(".found", has_text="word 432.")).to_be_in_viewport()
    await page.fill("#search", "word 9")
    await expect(page.locator(".match").first).to_contain_text("word 9.")
    while await page.locator(".match").count() < 271:
        await page.locator(".match").last.scroll_into_view_if_needed()
    await expect(page.locator(".match").last).to_contain_text("word 999.")
