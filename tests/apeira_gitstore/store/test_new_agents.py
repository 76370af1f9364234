"""A server makes an agent for each request, and they share what the process has parsed."""

import pytest

from apeira import RunnerResult, assistant, create_agent, create_session, run, user
from apeira.session import parsed
from apeira_gitstore import git_storage


@pytest.fixture
def store(repo):
    return git_storage(repo)


async def ask(store, text, change=lambda context: None):
    """Run a turn with a new session and agent, and return the texts that the model got."""
    seen = []

    async def runner(context):
        seen.extend(str(each["content"]) for each in context.input)
        change(context)
        return RunnerResult([assistant("ok")])

    session = create_session(store, "main")
    await run(create_agent(runner=runner, storage=session.storage), user(text))
    return seen


async def test_a_new_agent_parses_only_what_is_new(store, monkeypatch):
    for number in range(10):
        await ask(store, f"question {number}")
    counts, entries_of = [], parsed.entries_of

    def counting(nodes):
        counts.append(len(entries := entries_of(nodes)))
        return entries

    monkeypatch.setattr(parsed, "entries_of", counting)
    assert len(await ask(store, "one more")) == 21
    assert 0 < sum(counts) <= 5


async def test_what_one_runner_changes_reaches_no_other(store):
    def scribble(context):
        for each in [*context.input, *(e.data for e in context.entries)]:
            each["content"] = "scribbled"

    await ask(store, "first")
    await ask(store, "second", scribble)
    assert "scribbled" not in await ask(store, "third")


async def test_a_redacted_text_is_not_sent_from_memory(store):
    await ask(store, "the word is swordfish-9000")
    await ask(store, "again")
    await store.redact("swordfish-9000")
    assert "swordfish" not in " ".join(await ask(store, "and now?"))
