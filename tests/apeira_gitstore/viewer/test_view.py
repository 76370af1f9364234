"""The page, in headless Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from apeira import entry, user
from support import apeira_process, say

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

        async def browse():
            cli("view", "--no-open", "-o", tmp_path / "page.html")
            await page.goto((tmp_path / "page.html").as_uri())
            return page

        yield browse
        await browser.close()
    assert (requests, errors) == ([(tmp_path / "page.html").as_uri()], [])


async def test_the_tree_a_chat_two_branches_search_and_themes(trip, browse):
    page = await browse()
    await expect(page.locator(".branch .name")).to_have_text(["main", "rainy"])
    await expect(page.locator("#tree path")).to_have_count(1)
    await expect(page.locator("details.call .text")).to_be_hidden()
    await page.click("details.call summary")
    await expect(page.locator("details.call .text")).to_be_visible()

    await page.locator(".beside").nth(1).click()
    await expect(page.locator(".pane h2")).to_have_text(["main", "rainy"])
    await expect(page.locator(".pane").nth(1).locator(".entry:not(.shared)")).to_have_count(3)

    await page.fill("#search", "MUSEUM")
    await page.click(".match")
    await expect(page.locator(".pane h2")).to_have_text(["rainy"])
    await expect(page.locator(".found")).to_contain_text("Visit a museum.")

    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    await page.click("#theme")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_text_never_runs(repo, on_git, browse):
    session = on_git(repo)
    await session.fork("<img/src=x/onerror=ran=1>")
    await session.storage.append(entry(HOSTILE, HOSTILE), entry("input", user(HOSTILE)))
    page = await browse()
    await page.fill("#search", "<img")
    await expect(page.locator(".user .text")).to_have_text(HOSTILE)
    assert await page.evaluate("[window.ran, document.querySelectorAll('img, a').length]") == [
        None,
        0,
    ]


async def test_a_long_branch_is_drawn_a_part_at_a_time(repo, on_git, browse):
    await say(on_git(repo, bare=True), *(f"word {number}." for number in range(10_000)))
    page = await browse()
    await expect(page.locator(".entry")).to_have_count(100)
    await expect(page.locator(".entry").last).to_be_in_viewport()
    await page.get_by_text("9,900 earlier").click()
    await expect(page.locator(".entry")).to_have_count(300)
    await page.fill("#search", "word 4321.")
    await page.click(".match")
    await expect(page.locator(".found")).to_be_in_viewport()


def test_it_is_private_and_opened_in_the_users_browser(trip, repo, monkeypatch):
    monkeypatch.setenv("BROWSER", "echo opening %s")
    file = repo / ".git/apeira/cache/view.html"
    assert f"opening {file.as_uri()}" in apeira_process("-C", repo, "view").stdout
    assert file.stat().st_mode & 0o777 == 0o600
