"""The guide's FastAPI application, under uvicorn with two workers."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest

from support import PROJECT, assert_healthy, holders


@pytest.fixture
async def client(server, tmp_path):
    guide = (PROJECT / "docs/conversations.md").read_text()
    (tmp_path / "app.py").write_text(re.findall(r"(?ms)^```python\n(.*?)^```", guide)[-1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ("--workers", "2", "--fd", str(listener.fileno()), "--no-access-log")
        with subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "app:app", *options],
            cwd=tmp_path,
            env=os.environ | {"OPENAI_BASE_URL": server.url},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                started = 0
                while started < 2:
                    line = process.stderr.readline()
                    assert line, "uvicorn has ended"
                    started += "startup complete" in line
                address = f"http://127.0.0.1:{listener.getsockname()[1]}/users/"
                # A new connection for each request, so that both workers get some.
                headers = {"Connection": "close"}
                async with httpx.AsyncClient(base_url=address, headers=headers, timeout=60) as made:
                    yield made
            finally:
                process.terminate()
            assert "Traceback" not in process.stderr.read()


@pytest.mark.slow
async def test_list_page_stream_edit_and_delete_a_user(client, tmp_path):
    async def send(method, address, text):
        response = await client.request(method, address, json={"text": text})
        return "".join(json.loads(line)["delta"] for line in response.text.splitlines())

    async def get(address, before=None):
        return (await client.get(address, params={"before": before} if before else {})).json()

    async def prompts(address):
        found, page = [], {"before": None}
        while True:
            page = await get(address, page["before"])
            found[:0] = [each for each in page["messages"] if each["role"] == "user"]
            if not page["before"]:
                return found

    trip = "Ann/chats/Trip: Oslo"
    assert await send("POST", trip, "first words")
    await asyncio.gather(
        *(send("POST", trip, f"again {number}") for number in range(12)),
        *(send("POST", f"bo/chats/{number}", f"chat {number}") for number in range(25)),
    )
    asked = await prompts(trip)
    assert len({each["content"] for each in asked}) == len(asked) == 13

    first = await get("bo/chats")
    rest = await get("bo/chats", first[-1]["cursor"])
    assert (len(first), len(rest)) == (20, 5)
    assert {each["title"] for each in first + rest} == {f"chat {number}" for number in range(25)}

    assert await send("PUT", f"{trip}/{asked[0]['id']}", "better words")
    assert [each["content"] for each in await prompts(trip)] == ["better words"]
    assert (await client.put(f"{trip}/nothing", json={"text": "x"})).status_code == 404

    deleted, reply = await asyncio.gather(client.delete("Ann"), send("POST", "bo/chats/0", "more"))
    assert (deleted.status_code, bool(reply)) == (204, True)
    assert await prompts(trip) == await get("Ann/chats") == []
    assert holders(tmp_path / "chats", "first words", "better words", "%41nn") == []
    assert (await get("bo/chats"))[0]["name"] == "users/bo/0"
    assert_healthy(tmp_path / "chats", "--no-dangling", only_namespaces=True)
