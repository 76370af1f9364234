"""The served page: who may read it, and how it follows the store."""

import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pexpect
import pytest
from playwright.async_api import expect

from apeira import create_session
from apeira_gitstore import git_storage
from support import APEIRA, git, say

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_new_turns_appear_and_an_erased_text_goes(repo, cli, open_live):
    store = git_storage(repo)
    chat = create_session(store.conversation("chat"), default_ref="main")
    await say(chat, "The code is quince-7741", *(f"Step {number}" for number in range(30)))
    page = await open_live()
    messages, prompts = page.locator("#messages"), page.locator(".user .body")
    await expect(prompts).to_have_count(31)

    # A reader who is further up stays there, with what is selected.
    await page.evaluate("messages.scrollTop = 300")
    await prompts.nth(6).select_text()
    await say(chat, "Meanwhile")
    await say(create_session(store.conversation("newer"), default_ref="main"), "Another one")
    await expect(page.locator(".conversation .name").first).to_have_text("Another one")
    await expect(prompts.last).to_have_text("Meanwhile")
    await expect(messages).to_have_js_property("scrollTop", 300)
    assert await page.evaluate("getSelection().toString()") == "Step 5"

    await page.evaluate("messages.scrollTop = messages.scrollHeight")
    await say(chat, "One", "Two", "The latest")
    await expect(page.locator(".user", has_text="The latest")).to_be_in_viewport()

    await page.fill("#search", "code")
    await expect(page.locator(".match")).to_contain_text("quince")
    cli("redact", "--yes", stdin="quince-7741")
    await expect(prompts.first).to_contain_text("[redacted")
    await page.wait_for_function("() => !document.documentElement.outerHTML.includes('quince')")
    await store.purge("chat")
    await expect(page.locator("h1")).to_have_text("No such conversation")
    await expect(page.locator(".conversation")).to_have_count(0)

    page.may_lose_its_server = True
    page.server.terminate()
    await expect(page.locator("#alert")).to_contain_text("The viewer has stopped")


async def test_a_hit_in_another_form_of_a_word_stays_open_as_calls_follow(
    claude, imported, open_live
):
    session = claude("s").add("user", "Hello").call("Read", "She painted the shed", path="diary")
    imported(session)
    page = await open_live(q="painting")
    await page.click(".conversation")
    await expect(page.locator(".found mark")).to_have_text("painted")
    imported(session.call("Bash", command="ls"))
    await expect(page.locator(".run")).to_contain_text("2 calls")
    await expect(page.locator(".found mark")).to_be_visible()


async def test_only_the_printed_address_reads_it_and_nothing_writes(trip, repo, serve):
    refs = git(repo, "for-each-ref")
    url = serve().url
    top, token = url.rstrip("/").rsplit("/", 1)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert urlsplit(serve().url).path != urlsplit(url).path
    paths = ["", "version", "latest", "rows", "conversation?id=", "table/spending"]
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        for path in paths:
            allowed = await client.get(url + path, headers={"Origin": "https://example.com"})
            assert (allowed.status_code, allowed.headers["cache-control"]) == (200, "no-store")
            assert "access-control-allow-origin" not in allowed.headers
            for wrong in (f"{top}/{path}", f"{top}/{token[:-1]}/{path}", f"{top}/é/{path}"):
                refused = await client.get(wrong, follow_redirects=True)
                assert (refused.status_code, token in refused.text) == (403, False)
            assert (
                await client.get(url + path, headers={"Host": "example.com"})
            ).status_code == 400
            assert (await client.delete(url + path)).status_code == 405
        asked = {"query": "museum", "among": None}
        assert (await client.post(f"{top}/x/search", json=asked)).status_code == 403
        assert "museum" in (await client.post(f"{url}search", json=asked)).text
        assert (await client.post(f"{url}search", content=b"{")).status_code == 400
        for id in ("nothing", "../x", "a b", "\0"):
            assert (await client.get(f"{url}conversation", params={"id": id})).json() is None
    assert git(repo, "for-each-ref") == refs


async def test_a_namespace_is_served_alone(repo, serve):
    for name in ("ours", "ours/chat", "theirs/chat"):
        await say(create_session(git_storage(repo, namespace=name), default_ref="main"), name)
    url = serve("--namespace", "ours").url
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
        rows = (await client.get("latest")).json()["rows"]
        assert {(each["id"], each["title"]) for each in rows} == {
            ("", "ours"),
            ("chat", "ours/chat"),
        }
        assert {each[0] for each in (await client.get("table/spending")).json()} == {"", "chat"}
        found = (await client.post("search", json={"query": "chat", "among": None})).json()
        assert [each["name"] for each in found["hits"]] == ["chat"]
        own = (await client.get("conversation?id=")).json()
        assert own["totals"]["turns"] == 1
        assert own["branches"][0]["resume"] == f"apeira -C {repo} --namespace ours chat -c main"


async def test_on_a_terminal_it_serves_and_opens_until_ctrl_c(trip, repo, page, monkeypatch):
    monkeypatch.setenv("BROWSER", "echo opening %s")
    with pexpect.spawn(
        APEIRA, ["-C", str(repo), "view"], encoding="utf-8", timeout=60, use_poll=True
    ) as view:
        view.expect(r"at (http://\S+)\s")
        url = view.match[1]
        view.expect(r"opening (\S+)\s")
        opened = view.match[1]
        file = Path(urlsplit(opened).path)
        assert file.stat().st_mode & 0o777 == 0o600  # The token is on no command line.
        page.homes += [opened, url]
        await page.goto(opened, wait_until="commit")
        await expect(page.locator("h1")).to_have_text("What is the weather?")
        page.may_lose_its_server = True
        view.sendintr()
        view.expect(pexpect.EOF)
        assert not re.search(r"\w\w", view.before)
    assert (view.exitstatus, file.exists()) == (0, False)


async def test_a_port_that_is_taken_or_has_no_use_is_refused(trip, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("view", "--port", taken.getsockname()[1], check=False)
    assert (done.returncode, "Choose another with --port" in done.stderr) == (1, True)
    assert "Leave out NAME" in cli("view", "main", "--port", "0", check=False).stderr
