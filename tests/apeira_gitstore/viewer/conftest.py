"""The page in headless Chromium, as a file and as served by a real process."""

import json
import shutil
import subprocess
from urllib.parse import urlencode

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from support import APEIRA
from support.session_files import answer, exchanges, line, use, write_lines

expect.set_options(timeout=30_000)  # The limit is no speed test.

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


@pytest.fixture
def serve(repo):
    """`serve()` starts `apeira view`, and gives its process with the `url` that it printed."""
    servers = []

    def serve(*options):
        words = [APEIRA, "-C", repo, *options, "view", "--port", "0", "--no-open"]
        servers.append(server := subprocess.Popen(words, stdout=subprocess.PIPE, text=True))
        server.url = server.stdout.readline().split()[-1]
        return server

    yield serve
    for each in servers:
        each.kill()
        each.communicate()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    """It is slow to start, so a module's tests share it, and run on the module's event loop."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, serve):
    """No script may fail, and none may ask for anything beyond its `homes`."""
    requests, errors = [], []
    page = await browser.new_page()
    page.homes, page.may_lose_its_server = ["data:"], False
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    alert = await page.locator("#alert:visible").all_text_contents()
    await page.close()
    assert [each for each in requests if not each.startswith(tuple(page.homes))] == []
    if not page.may_lose_its_server:
        assert errors + alert == []


@pytest.fixture
def open_file(page, cli, tmp_path):
    """Write the store or a name in it, and open that at the address of some fields."""

    async def open_file(*name, **fields):
        cli("view", *name, "--no-open", "-o", file := tmp_path / "page.html")
        await page.goto("about:blank")
        return await _go(page, file.as_uri(), fields)

    page.homes.append("about:blank")
    return open_file


@pytest.fixture
def open_live(page, serve):
    async def open_live(**fields):
        page.server = serve()
        return await _go(page, page.server.url, fields)

    return open_live


@pytest.fixture(params=["file", "live"])
def browse(request, open_file, open_live):
    """Open the store from each source of data."""
    return open_file if request.param == "file" else open_live


async def _go(page, url, fields):
    page.homes.append(url)
    await page.goto(f"{url}#{urlencode(fields)}" if fields else url)
    return page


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
    pears = exchanges("Pears", sessionId="t", timestamp="2020-01-01")
    cli("import", write_lines(tmp_path / "t.jsonl", pears))


class ClaudeSession:
    """A session file of Claude Code, written a message at a time and a second apart."""

    def __init__(self, id, day="2026-03-02", project="shop", model="claude-sonnet-4-5", **fields):
        self.id, self.day, self.model = id, day, model
        self.fields = {"sessionId": id, "cwd": f"/code/{project}", **fields}
        self.lines, self.last, self.seconds = [], None, 0

    def add(self, role, content):
        uuid = f"{self.id} {self.fields.get('agentId')} {len(self.lines)}"
        self.seconds += 1
        time = f"{self.day}T12:{self.seconds // 60:02}:{self.seconds % 60:02}Z"
        made = line(uuid, self.last, role, content, timestamp=time, **self.fields)
        if role == "assistant":
            usage = {"input_tokens": 30_000, "cache_read_input_tokens": 9000, "output_tokens": 500}
            made["message"] |= {"id": uuid, "model": self.model, "usage": usage}
        self.lines.append(made)
        self.last = uuid
        return self

    def exchange(self, prompt, reply="Done."):
        return self.add("user", prompt).add("assistant", reply)

    def call(self, name, output="ok", is_error=False, **arguments):
        id = f"call {self.id} {len(self.lines)}"
        self.add("assistant", [{"type": "tool_use", "id": id, "name": name, "input": arguments}])
        result = {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": is_error}
        return self.add("user", [result])

    def subagent(self, name, prompt):
        """Call a subagent, and return its session."""
        self.call("Agent", description="Help", prompt=prompt)
        child = ClaudeSession(self.id, self.day, isSidechain=True, agentId=name)
        child.seconds = self.seconds - 1
        return child.add("user", prompt)


@pytest.fixture
def claude():
    return ClaudeSession


@pytest.fixture
def imported(cli, tmp_path):
    def imported(*sessions):
        for each in sessions:
            agent = each.fields.get("agentId")
            name = f"{each.id}/subagents/agent-{agent}" if agent else each.id
            write_lines(tmp_path / "sessions" / f"{name}.jsonl", each.lines)
        cli("import", tmp_path / "sessions")

    return imported
