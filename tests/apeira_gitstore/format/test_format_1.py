"""A store that version 0.1.0 wrote opens whole. Neither this test nor its fixtures may change."""

import json
from dataclasses import asdict

from apeira import create_session
from apeira_gitstore import git_storage
from support import FIXTURES, git, said, say


async def test_a_store_in_format_1(tmp_path):
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    git(tmp_path, "clone", "--mirror", FIXTURES / "format-1.bundle", "store")
    store = git_storage(tmp_path / "store")
    session = create_session(store)

    found = {name: list(map(asdict, await session.path(name))) for name in await session.refs()}
    assert found == expected["branches"]
    assert await session.kept() == expected["kept"]
    assert [each.id for each in await store.read()] == expected["log"]
    assert (await session.head()).ref == "main"

    ticket = create_session(git_storage(store.path, namespace="support/42"))
    await say(ticket, "Still there?")
    assert await said(ticket, "escalation") == ["Hello.", "A manager, please.", "Still there?"]
    assert git(store.path, "fsck", "--strict") == ""
