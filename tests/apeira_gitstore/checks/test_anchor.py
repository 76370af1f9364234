"""`anchor`, and `verify` against one."""

import json

import pytest

from apeira import create_session
from apeira_gitstore import clone_store
from support import apeira, file_of, raises, say, sync


def chat(machine, name):
    return create_session(machine.store.conversation(name), "main")


@pytest.fixture
async def anchor(pair, tmp_path):
    """Both machines have the conversations `ticket` and `other`."""
    here, _ = pair
    await say(chat(here, "ticket"), "PRIVATE one", "two")
    await say(chat(here, "other"), "three")
    await sync(*pair)
    (file := tmp_path / "january.anchor").write_text(here.cli("anchor").stdout)
    return file


async def messages(store, anchor):
    return [each.message for each in (await store.verify(anchor)).findings]


async def test_it_holds_no_text_name_or_id(pair, anchor):
    ids = [each.id for each in await pair[0].store.read()]
    assert not any(each in anchor.read_text() for each in ("PRIVATE", "ticket", "main", *ids))
    assert sorted(map(len, json.loads(anchor.read_text())["conversations"])) == [1, 2, 2]


async def test_lawful_changes_pass_on_every_clone(pair, anchor, hub, tmp_path):
    here, there = pair
    await say(chat(here, "ticket"), "here")
    await say(chat(there, "ticket"), "there")
    unpushed = await there.store.anchor()
    await here.store.rename("ticket", "closed/ticket")
    await here.session.merge("other/main")
    await sync(here, there, here)
    redaction = await here.store.redact("PRIVATE")
    purge = await here.store.purge("closed")
    await here.store.push(redacted=True)
    await sync(there)
    for store in (here.store, there.store, await clone_store(hub, tmp_path / "new", bare=True)):
        assert await messages(store, unpushed) == []
        shown = apeira("-C", store.path, "verify", "--against", anchor).stdout
        assert f"Erasure {redaction.id}: Test User <test@example.com> redacted 1 entry" in shown
        assert f"Erasure {purge.id}: " in shown
        assert apeira("-C", store.path, "verify").returncode == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("branch -D ticket/main", "A whole conversation is on no branch"),
        ("branch -f ticket/main ticket/main~1", "ticket has lost 1 of its 2 anchored entries."),
    ],
)
async def test_a_conversation_that_was_deleted_or_cut_short_is_found(pair, anchor, change, message):
    here, _ = pair
    here.git(*change.split())
    done = here.cli("verify", "--against", anchor, check=False)
    assert (done.returncode, message in done.stdout) == (1, True)


async def test_an_edit_counts_only_against_an_anchor_from_before_it(pair, anchor):
    here, _ = pair
    [first, _] = await here.session.path()
    file = file_of(here.path, first)
    file.write_text(file.read_text().replace('"a"', '"z"'))
    here.git("commit", "-am", "Edit")
    [finding] = (await here.store.verify(anchor)).findings
    assert (finding.kind, finding.entry_id) == ("edited", first.id)
    assert await messages(here.store, await here.store.anchor()) == []


@pytest.mark.parametrize("erasure", ["redaction", "undone purge"])
async def test_an_erasure_from_before_the_anchor_explains_nothing(pair, anchor, erasure):
    here, there = pair
    erased = await (
        here.store.redact("PRIVATE") if erasure == "redaction" else here.store.purge("ticket")
    )
    await here.store.push(redacted=True)
    await sync(there)
    if erasure == "undone purge":
        await there.store.restore_erasure(erased.id)
    later = await there.store.anchor()
    there.git("branch", "-f", "ticket/main", "ticket/main~2")
    assert await messages(there.store, later) == [
        "A whole conversation is on no branch. Its anchored entries number 2."
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_an_anchor_as_a_shell_saves_it(pair, anchor, encoding):
    anchor.write_text(f"\n{anchor.read_text()}\n", encoding=encoding, newline="\r\n")
    assert (await pair[0].store.verify(anchor)).anchored == 5


async def test_an_anchor_that_is_not_whole_is_refused(pair, anchor):
    whole = anchor.read_text()
    for text in ("", whole[:-40], "[" * 100_000, whole.replace('"salt"', '"sugar"')):
        anchor.write_text(text)
        with raises("invalid_entry", "not a whole anchor"):
            await pair[0].store.verify(anchor)
    with raises("invalid_ref", "Cannot read 'missing.anchor'"):
        await pair[0].store.verify("missing.anchor")


async def test_it_says_what_the_anchor_does_not_cover(pair, anchor):
    here, _ = pair
    ticket = chat(here, "ticket")
    await ticket.checkout(None)
    await say(ticket, "forged")
    await ticket.fork("before")
    [forged] = await ticket.path()
    await ticket.rebase("main", "before")
    await say(chat(here, "other"), "later")
    result = await here.store.verify(anchor)
    assert (result.findings, result.unanchored, result.inserted) == ([], 2, [forged.id])
    assert "come before anchored ones" in here.cli("verify", "--against", anchor).stdout
