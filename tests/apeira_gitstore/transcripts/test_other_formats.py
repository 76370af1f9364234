"""The files of Claude.ai, pi and Gemini CLI."""

import pytest

from apeira_gitstore import audit


async def test_claude_ai_with_an_edit_an_attachment_and_a_tool(store, write):
    def message(id, parent, sender, *content, **fields):
        return {
            "uuid": id,
            "parent_message_uuid": parent,
            "sender": sender,
            "content": content,
            **fields,
        }

    def text(words, **fields):
        return {"type": "text", "text": words, **fields}

    notes = [{"file_name": "a.txt", "extracted_content": "Green."}]
    search = [
        {"type": "tool_use", "name": "search", "input": {}},
        {"type": "tool_result", "content": [text("Hit")]},
    ]
    cited = text("So.", citations=[{"details": {"url": "https://example.com"}}])
    messages = [
        message("1", "0", "human", text("First")),
        message(
            "2", "0", "human", text("Edited"), attachments=notes, files=[{"file_name": "b.png"}]
        ),
        message("3", "2", "assistant", *search, cited),
    ]
    empty = {"uuid": "e", "chat_messages": []}
    chat = {"uuid": "c", "name": "Shed", "model": "claude-x", "chat_messages": messages}
    report = await store.take(write([[empty, chat]], "conversations.json"))
    assert await store.sends() == [
        *("Attached: a.txt\nGreen.", "[file: b.png]", "Edited"),
        *('["search", {}]', "Hit", "So. <https://example.com>"),
    ]
    assert ((await store.info()).title, len(await store.entries())) == ("Shed", 2)
    assert (await audit.stats(store.store)).by_model["claude-x"].tool_calls == 1
    assert (report.problems, sum(report.left_out.values())) == ([], 1)


async def test_pi_with_a_branch_a_compaction_and_a_name(store, write):
    def entry(id, parent, type="message", **fields):
        return {"type": type, "id": id, "parentId": parent, "timestamp": "2030-01-02", **fields}

    def said(id, parent, role="user", **fields):
        return entry(id, parent, message={"role": role, "content": id, **fields})

    lines = [
        {"type": "session", "id": "s", "cwd": "/src"},
        *(said("a", None), said("a!", "a", "assistant"), said("left", "a!"), said("b", "a!")),
        said("cut", "b", "assistant", stopReason="aborted", usage={"input": 5}),
        entry("c", "cut", "compaction", summary="So far.", firstKeptEntryId="b"),
        said("ls", "c", "bashExecution", command="ls", output="a.txt"),
        entry("n", "ls", "session_info", name="Shed"),
    ]
    await store.take(write(lines))
    assert await store.sends() == ["A summary of the above:\n\nSo far.", "b", "$ ls\na.txt"]
    assert ((await store.info()).title, len(await store.entries())) == ("Shed", 2)
    assert ((totals := await store.totals()).turns, totals.input_tokens) == (3, 5)


HEADER = {"sessionId": "s", "projectHash": "p"}
SAVED = {"$set": {"lastUpdated": "2030-01-02"}}
ANSWER = [{"functionResponse": {"id": "c", "response": {"output": "a.txt"}}}]


def gemini(id, type, content=None, **fields):
    return {"id": id, "timestamp": "2030-01-02", "type": type, "content": content or id, **fields}


CALLING = gemini("Looking.", "gemini", tokens={"input": 10, "output": 1, "thoughts": 2})
CALLED = {**CALLING, "toolCalls": [{"id": "c", "name": "ls", "args": {}, "result": ANSWER}]}
GEMINI = [
    HEADER,
    gemini("a", "user"),
    CALLING,
    CALLED,
    gemini("r", "user", ANSWER),
    gemini("a!", "gemini"),
]


@pytest.mark.parametrize("is_one_object", [False, True])
async def test_a_gemini_message_that_is_written_again_as_it_grows(store, write, is_one_object):
    for end in range(2, len(GEMINI) + 1):
        messages = list({each["id"]: each for each in GEMINI[1:end]}.values())
        await store.take(
            write([{**HEADER, "messages": messages}] if is_one_object else GEMINI[:end])
        )
    assert await store.sends() == ["a", "Looking.", '["ls", {}]', "a.txt", "a!"]
    assert (len(await store.entries()), (await store.totals()).output_tokens) == (1, 3)


async def test_a_gemini_rewind_and_compression(store, write):
    lines = [*GEMINI, gemini("undone", "user"), {"$rewindTo": "undone"}]
    await store.take(write(lines[:-1]))
    await store.take(write(lines))
    assert (await store.sends())[-1] == "a!"
    rewrite = {"removeIds": ["a", "Looking.", "r", "a!"], "orderIds": ["sum", "ok", "b"]}
    summary = gemini("sum", "user", "<state_snapshot>So far.")
    lines += [gemini("b", "user"), SAVED, summary, gemini("ok", "gemini"), {"$patch": rewrite}]
    await store.take(write([*lines, gemini("b!", "gemini")]))
    assert await store.sends() == ["<state_snapshot>So far.", "ok", "b", "b!"]
    assert (len(await store.entries()), (await store.totals()).turns) == (2, 3)
