"""A coding session at a glance: its calls, its files and its subagents."""

import json
import shlex

import pytest
from playwright.async_api import expect

from apeira import entry, user
from support import apeira, apeira_process
from support.coding_agents import Computer
from support.session_files import header, item, said, write_lines

pytestmark = pytest.mark.asyncio(loop_scope="module")

PATCH = "*** Begin Patch\n*** Update File: app.py\n@@\n-old\n+new\n*** End Patch\n"
REAL_SESSIONS = r"""
git init -q -b fix-cart . && mkdir src && echo 'total = sum(items)' > src/cart.py
tools="--allowedTools Read,Edit,Bash,Agent"
file="\"file_path\": \"$PWD/src/cart.py\""
ask "CALL Read {$file}" $tools
ask -c "CALL Edit {$file, \"old_string\": \"sum\", \"new_string\": \"fsum\"}" $tools
ask -c 'CALL Bash {"command": "cat missing.txt"}' $tools
ask -c AGENT $tools
cx 'CALL apply_patch "*** Begin Patch\n*** Add File: notes.md\n+Hello\n*** End Patch\n"'
"""


@pytest.mark.slow
async def test_sessions_of_the_real_programs(tmp_path, cli, open_live):
    computer = Computer(tmp_path)
    computer.run(REAL_SESSIONS)
    cli("import", computer.home / ".claude/projects", computer.home / ".codex/sessions")
    page = await open_live()
    for width in (1280, 390):
        await page.set_viewport_size({"width": width, "height": 800})
        await page.goto(page.server.url)
        await page.locator(".conversation", has_text="codex").click()
        await page.locator(".chip.file", has_text="notes.md").click()
        await expect(page.locator(".call ins")).to_have_text(["+Hello"])

        await page.keyboard.press("Escape")
        await page.locator(".conversation", has_text="claude-code").click()
        await expect(page.locator(".git")).to_have_text("fix-cart")
        await expect(page.locator(".fold", has_text="Read src/cart.py")).to_be_visible()
        await expect(page.locator(".fold", has_text="cat missing.txt")).to_contain_text("failed")
        await page.get_by_role("link", name="Open subagent").click()
        await expect(page.locator(".user .body")).to_have_text(["Say sub."])
        await page.click(".up")
        await expect(page.locator(".found .fold")).to_have_text("Agent sub")
        await page.locator(".chip.file", has_text="src/cart.py").click()
        await expect(page.locator(".call del, .call ins")).to_have_text(["-sum", "+fsum"])
        assert await page.evaluate("messages.scrollWidth") <= width

    command = shlex.split(await page.locator(".resume code").text_content())
    resumed = apeira(*command[1:], "--print", cwd=computer.project)
    assert resumed.stdout.startswith("claude --resume")


async def test_files_runs_and_subagents(claude, imported, repo, as_json, open_live):
    session = claude("s", gitBranch="fix-cart").add("user", "Fix the cart")
    cart = {"file_path": "/code/shop/src/cart.py"}
    session.call("Read", "the old text", **cart).call("Bash", "1 failed", True, command="pytest -q")
    session.call("Edit", **cart, old_string="a", new_string="b")
    session.call("Edit", "No such text", True, file_path="no.py", old_string="c", new_string="d")
    first = session.subagent("x", "Check it").add("assistant", "The first report.")
    session.add("assistant", "Once more.").call("Edit", **cart, old_string="b", new_string="c")
    second = session.subagent("y", "Check it")
    second.call("Write", file_path="/code/shop/notes.md", content="Checked")
    imported(session, first, second)
    page = await open_live()
    await expect(page.locator(".git")).to_have_text("fix-cart")
    await expect(page.locator(".chip.file")).to_have_text(
        ["src/cart.py\u00d72", "notes.mdsubagent"]
    )
    name = as_json("ls")[0]["conversation"].partition("/")[0]
    await expect(page.locator(".resume code")).to_have_text(f"apeira -C {repo} resume {name}")
    await expect(page.locator(".run .brief")).to_have_text(
        ["Read, Bash, Edit \u00d72, Agent", "Edit, Agent"]
    )
    await expect(page.locator(".call")).to_have_count(0)
    await page.locator(".run").first.click()
    rows = [
        "Read src/cart.py",
        "pytest -qfailed",
        "Edit src/cart.py",
        "Edit no.pyfailed",
        "Agent Help",
    ]
    await expect(page.locator(".call .fold")).to_have_text(rows)
    await page.locator(".call .fold").first.click()
    await expect(page.locator(".call .result")).to_have_text("the old text")

    await page.get_by_role("link", name="Open subagent").click()
    await expect(page.locator(".assistant .body")).to_have_text(["The first report."])
    await expect(page.locator(".resume")).to_have_count(0)
    await page.click(".up")
    await expect(page.locator(".steps").first.locator(".found")).to_contain_text("Agent Help")

    await page.locator(".chip.file").first.click()
    await expect(page.locator(".call ins")).to_have_text(["+b", "+c"])
    await page.locator(".chip.file").last.click()
    await expect(page.locator(".call pre code")).to_have_text(["Checked"])
    await page.click(".up")
    await expect(page.locator(".steps").last.locator(".found")).to_be_in_viewport()


async def test_the_patches_outputs_and_subagents_of_codex(cli, tmp_path, open_file):
    def called(id, name, arguments, output):
        yield item(type="function_call", call_id=id, name=name, arguments=json.dumps(arguments))
        yield item(type="function_call_output", call_id=id, output=output)

    wrapped = '{"output": "Success.\\nM app.py\\n", "metadata": {"duration_seconds": 0.10}}'
    script = f"await tools.apply_patch({json.dumps(PATCH.replace('new', 'newer'))})"
    parent = [
        header("the-parent", cwd="/code"),
        said("user", "Patch it."),
        *called("1", "shell", {"command": ["apply_patch", PATCH]}, wrapped),
        *called("2", "exec", {"input": script}, "Script completed"),
        *called("3", "shell", {"command": ["bash", "-lc", "ls -l"]}, "app.py"),
        *called("4", "spawn_agent", {"items": []}, '{"agent_id": "the-child"}'),
    ]
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "the-parent"}}}
    write_lines(tmp_path / "codex/rollout-1-the-parent.jsonl", parent)
    child = [header("the-child", source=spawned), said("user", "Review it.")]
    write_lines(tmp_path / "codex/rollout-2-the-child.jsonl", child)
    cli("import", tmp_path / "codex")
    page = await open_file()
    await page.click(".chip.file")
    await expect(page.locator(".call .fold")).to_have_text(["Patch app.py"] * 2)
    await expect(page.locator(".call ins")).to_have_text(["+new", "+newer"])
    assert await page.locator(".result").first.text_content() == "Success.\nM app.py\n"
    await expect(page.locator(".note")).to_have_text("duration_seconds: 0.10")
    await page.get_by_role("link", name="Show the whole conversation").click()
    await page.locator(".run", has_text="4 calls").click()
    await expect(page.locator(".command")).to_have_text("ls -l")
    await page.get_by_role("link", name="Open subagent").click()
    await expect(page.locator("h1")).to_have_text("Review it.")


async def test_the_calls_of_a_chat_message_are_rows(repo, on_git, server, open_file):
    calls = [
        {"id": city, "type": "function", "function": {"name": "weather", "arguments": arguments}}
        for city, arguments in [("oslo", '{"command": "forecast"}'), ("rome", "not JSON")]
    ]
    items = [
        user("Weather?"),
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        {"type": "function_call_output", "call_id": "rome", "output": "sun"},
        {"type": "function_call_output", "call_id": "oslo", "output": "snow"},
    ]
    await on_git(repo).storage.append(*(entry("input", each) for each in items))
    page = await open_file()
    await expect(page.locator(".assistant .body")).to_have_text("Looking.")
    await page.click(".run")
    await expect(page.locator(".call .fold")).to_have_text(["weather forecast", "weather not JSON"])
    await page.locator(".call .fold").first.click()
    await expect(page.locator(".result")).to_have_text("snow")
    command = shlex.split(await page.locator(".resume code").text_content())
    apeira_process(*command[1:], "--base-url", server.url, "And tomorrow?")
    assert "Weather?" in json.dumps(server.requests[-1])
