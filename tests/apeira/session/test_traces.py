"""Scenarios recorded from the TypeScript Apeira, with its answers."""

import json

import pytest

from apeira import assistant, create_session, entry, user
from apeira.core.inputs import text_of
from support import FIXTURES, raises

SCENARIOS = [json.loads(line) for line in (FIXTURES / "branching.jsonl").read_text().splitlines()]


def labelled(kind, label):
    if kind in ("user", "assistant"):
        return entry("input", (user if kind == "user" else assistant)(label))
    return entry("state" if kind == "state" else "test/note", {"label": label})


async def labels(session, target=None):
    data = [each.data for each in await session.path(target)]
    return [each.get("label") or text_of(each["content"]) for each in data]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["seed"])
@pytest.mark.slow
async def test_a_recorded_scenario(scenario, opener, kind):
    open_storage = opener(kind)
    session = create_session(default_ref="main", session_storage=open_storage())
    ids = {}

    def target(given):
        return given and (given.get("ref") or ids[given["entry"]])

    for step in scenario["steps"]:
        match step:
            case {"op": "append"}:
                entries = {each["label"]: labelled(**each) for each in step["entries"]}
                ids |= {label: each.id for label, each in entries.items()}
                await session.storage.append(*entries.values())
            case {"op": "fork"}:
                await session.fork(step["name"], target(step["from"]), step["checkout"])
            case {"op": "checkout", "error": code}:
                with raises(code):
                    await session.checkout(target(step["target"]))
            case {"op": "checkout"}:
                await session.checkout(target(step["target"]))
            case {"op": "rebase"}:
                await session.rebase(step["name"], target(step["onto"]))
            case {"op": "clear"}:
                await session.storage.clear()
            case {"op": "clone"}:
                open_storage = opener(kind)
                session = await session.clone(session_storage=open_storage(), refs=step["refs"])
            case {"op": "reopen"}:
                session = create_session(default_ref="main", session_storage=open_storage())
        assert {
            "head": (await session.head()).ref,
            "path": await labels(session),
            "state": await session.build_state(),
            "refs": {name: await labels(session, name) for name in await session.refs()},
        } == step["expect"], step
