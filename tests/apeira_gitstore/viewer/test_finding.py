"""Searching, filtering, the overview, and finding one's way back."""

import re

import pytest
from playwright.async_api import expect

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"width": 390, "height": 700}
TALL = "\n\n".join(f"Paragraph {number}." for number in range(40))


async def scroll(page, id, top):
    await page.evaluate(f"document.getElementById('{id}').scrollTop = {top}")
    await expect(page.locator(f"#{id}")).to_have_js_property("scrollTop", top)


async def test_a_title_comes_first_and_each_hit_opens(claude, imported, browse):
    titled = claude("old", "2026-01-01").exchange("Hello")
    titled.lines.append({"type": "custom-title", "customTitle": "The walnut tree"})
    busy = claude("busy").exchange("Count them", "walnut " * 30).add("user", "More")
    for number in range(3):
        busy.call("Read", f"{TALL}\nalmond number {number}", file_path=f"{number}.txt")
    imported(titled, busy, claude("neither").exchange("Hello"))
    page = await browse()
    await page.fill("#search", "walnut")
    await expect(page.locator(".conversation .name")).to_have_text(
        ["The walnut tree", "Count them"]
    )
    await page.fill("#search", "nothing")
    await expect(page.locator("#status")).to_have_text("Found in 0 conversations")
    await page.fill("#search", "almond")
    await page.click(".conversation")
    await expect(page.locator(".match")).to_have_count(3)
    for number in (2, 0, 1):
        await page.locator(".match").nth(number).click()
        await expect(page.locator(".found .result")).to_contain_text(f"almond number {number}")
        await expect(page.locator("#messages mark")).to_have_text(["almond"])
        await expect(page.locator("#messages mark")).to_be_in_viewport()


async def test_the_place_and_the_search_come_back(claude, imported, browse):
    def session(number):
        made = claude(f"s{number}", f"2026-01-{number % 28 + 1:02}")
        return made.exchange(f"Story {number}").call("Read", TALL, path="a").add("assistant", TALL)

    imported(*map(session, range(40)))
    page = await browse()
    messages, rows = page.locator("#messages"), page.locator(".conversation")
    await rows.nth(3).click()
    await expect(rows.nth(3)).to_have_attribute("aria-current", "page")
    await page.click(".call .fold")
    await scroll(page, "messages", 700)
    await page.fill("#search", "story")
    await expect(page.locator("#status")).to_have_text("Found in 40 conversations")
    await rows.nth(5).click()
    await expect(page.locator(".result")).to_have_count(0)
    for move in (page.go_back, page.reload):
        await move()
        await expect(page.locator(".result")).to_have_count(1)
        await expect(messages).to_have_js_property("scrollTop", 700)
        await expect(page.locator("#search")).to_have_value("story")

    await page.set_viewport_size(PHONE)
    await page.click(".back")
    await page.fill("#search", "")
    await expect(page.locator("#list h2")).to_have_count(1)
    while await rows.count() < 40:  # The live list asks for the rest as it is scrolled.
        await rows.last.scroll_into_view_if_needed()
    await scroll(page, "list", 1500)
    await page.mouse.click(200, 400)
    await expect(page.locator("#list")).to_be_hidden()
    for move in (page.go_back, page.reload):
        await move()
        await expect(page.locator("#list")).to_be_visible()
        await expect(page.locator("#list")).to_have_js_property("scrollTop", 1500)


async def test_a_link_to_what_is_gone_says_so(trip, open_file):
    page = await open_file(c="", m="gone")
    await expect(page.locator(".notice")).to_contain_text("That message is not in this")
    await expect(page.locator(".user").first).to_be_visible()
    for hash, text in [("c=&b=gone", "no branch gone"), ("c=gone", "It is not on this page")]:
        await page.evaluate(f"location.hash = '{hash}'")
        await expect(page.locator(".notice")).to_contain_text(text)


async def test_the_keyboard_reads_all_of_a_tall_answer(claude, imported, open_file):
    older = claude("a", "2026-01-01").exchange("Tall", TALL).exchange("Next")
    imported(older, claude("b").exchange("Newer"))
    page = await open_file()
    await expect(page.locator(".entry").first).to_be_visible()
    for key in ("/", "ArrowDown", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#messages")).to_be_focused()
    for key in ("ArrowDown", "j", "ArrowDown"):
        await page.keyboard.press(key)
    await expect(page.locator(".entry:focus")).to_contain_text("Paragraph 0.")
    seen = set()
    in_view = (
        "document.querySelector('.assistant').getBoundingClientRect().bottom < innerHeight + 2"
    )
    while "Paragraph" in await page.locator(".entry:focus").text_content():
        seen.add(await page.evaluate(in_view))
        await page.keyboard.press("ArrowDown")
    assert seen == {False, True}  # Its end was out of view, and came into it before the next.
    await expect(page.locator(".entry:focus")).to_contain_text("Next")
    await page.keyboard.press("Escape")
    await expect(page.locator(".row:focus")).to_contain_text("Tall")


async def test_failed_lists_what_the_log_does(trip, claude, imported, as_json, browse):
    broken = claude("a").add("user", "Build it").call("Bash", "no make", True, command="make")
    broken.call("Bash", command="ls").call("Bash", "no cc", True, command="cc")
    imported(broken, claude("b").exchange("Fine"))
    logged = as_json("log", "--all", "--failed")
    failures = {each["entry"]["id"] for each in logged if each["kind"] in ("result", "event")}
    page = await browse()
    await page.click("#filters summary")
    await page.check("#failed")
    await expect(page.locator("#status")).to_have_text("3 failures in 2 conversations")
    listed = set()
    for title, amount in [("Build it", 2), ("What is the weather?", 1)]:
        await page.locator(".conversation", has_text=title).click()
        await expect(page.locator("h1")).to_have_text(title)
        await expect(page.locator(".found .trouble")).to_have_text("failed")
        await expect(page.locator(".match")).to_have_count(amount)
        for each in await page.locator(".match").all():
            listed.add(re.search(r"&m=([^&]+)", await each.get_attribute("href"))[1])
    assert listed == failures


async def test_the_overview_has_the_totals_of_stats_and_leads_on(
    trip, claude, imported, as_json, browse
):
    cart = claude("a", "2026-03-02").exchange("Cart")
    cart.call("Write", file_path="src/cart.py", content="pass")
    helper = cart.subagent("x", "Look around").add("assistant", "Seen.")
    bills = claude("b", "2026-03-03", "billing", "claude-opus-4-5").exchange("Bills")
    imported(cart, helper, bills, claude("c", "2026-05-20").exchange("Cart again"))
    stats = as_json("stats", "--by", "project")
    page = await browse(view="overview")
    total, names = stats["total"], page.locator(".conversation .name")
    await expect(page.locator(".tile b").first).to_have_text(f"${total['cost']:.2f}+")
    await expect(page.locator(".tile b").nth(1)).to_have_text(str(total["turns"]))
    for name, totals in [*stats["by_model"].items(), *stats["groups"].items()]:
        if totals["cost"]:
            row = page.locator(".rankings .rank", has_text=name)
            await expect(row.locator(".amount")).to_have_text(f"${totals['cost']:.2f}")

    await page.locator(".cost .bar[title*='/code/shop']").first.click()
    await expect(names).to_have_text(["Cart"])
    await page.click(".costliest .rank")
    own = as_json("stats", "cart")["total"]
    tokens = own["input_tokens"] + own["output_tokens"]
    await expect(page.locator(".totals")).to_have_text(
        f"${own['cost']:.2f} · {tokens:,} tokens ({own['cached_tokens']:,} cached) · 2 turns"
        " · with 1 subagent"
    )
    for left in (2, 1, 0):
        await page.locator("#chosen .chip").first.click()
        await expect(page.locator("#chosen .chip")).to_have_count(left)

    await page.click("#filters summary")
    for control, value, expected in [
        ("project", "/code/billing", ["Bills"]),
        ("source", "apeira", ["What is the weather?"]),
        ("model", "claude-opus-4-5", ["Bills"]),
        ("until", "2026-03-03", ["Bills", "Cart"]),
        ("file", "cart.py", ["Cart"]),
    ]:
        change = page.fill if control in ("until", "file") else page.select_option
        await change(f"#{control}", value)
        await expect(names).to_have_text(expected)
        await change(f"#{control}", "")
        await expect(names).to_have_count(4)
    await page.select_option("#project", "/code/billing")
    await page.fill("#search", "done")
    await expect(page.locator("#status")).to_have_text("Found in 1 conversation")
    await expect(names).to_have_text(["Bills"])

    await page.set_viewport_size(PHONE)
    await page.click(".back")
    await page.click("#overview-link")
    await expect(page.locator(".costliest .name")).to_have_text(["Bills"])
    assert await page.evaluate("messages.scrollWidth") <= PHONE["width"]
