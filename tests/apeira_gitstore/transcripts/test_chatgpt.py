import json
import zipfile

import pytest

from apeira import ApeiraError, create_session
from apeira_gitstore.sources.common import json_files
from support import apeira_process, assert_healthy, git, said, say


def node(parent, role, content, time=None, **fields):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    return {
        "parent": parent,
        "message": {"author": {"role": role}, "content": content, "create_time": time, **fields},
    }


def export(current="b", title="A trip", id="c1", **more):
    mapping = {
        "b": node("q", "assistant", "Bergen.", 5.5, metadata={"model_slug": "gpt-4o"}),
        "root": {"parent": None, "message": None},
        "hidden": node("root", "system", ""),
        "q": node("hidden", "user", "Where to?", 10),
        "a": node("q", "assistant", "Oslo."),
        **more,
    }
    return {"title": title, "id": id, "create_time": 1, "current_node": current, "mapping": mapping}


async def test_each_leaf_is_a_branch_in_the_order_of_its_links(store, write):
    report = await store.take(write([[export()]]))
    other, main = (await store.entries()).values()
    imported = {"imported": report.changed[0].namespace.removeprefix("chatgpt-")}
    assert [(e.timestamp, e.meta) for e in main] == [
        (10_000, imported),
        (5500, {"model": "gpt-4o", **imported}),
    ]
    assert (other[-1].timestamp, other[:1]) == (10_000, main[:1])
    assert (report.bookkeeping, report.left_out) == ({"empty ChatGPT message": 1}, {})
    info = await store.info()
    assert (info.title, info.meta["source"], info.meta["sessions"]) == ("A trip", "chatgpt", ["c1"])
    assert (info.created, info.updated) == (5500, 10_000)


async def test_tools_images_and_content_without_parts(store, write, server, api):
    image = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://f1"}
    more = {
        "i": node("b", "user", {"content_type": "multimodal_text", "parts": [image, "And this?"]}),
        "t": node("i", "assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hm."}]}),
        "c": node(
            "t", "assistant", {"content_type": "code", "text": "print(1)"}, recipient="python"
        ),
        "o": node("c", "tool", {"content_type": "execution_output", "text": "1"}),
        "o2": node("o", "tool", {"content_type": "tether_quote", "title": "T", "url": "u"}),
        "x": node(
            "o2", "user", {"content_type": "user_editable_context", "user_profile": "Cyclist"}
        ),
        "broken": {"parent": "x", "message": {"content": 5}},
        "z": node("broken", "assistant", "One."),
    }
    report = await store.take(write([export("z", **more)]))
    *_, picture, _, call, result, custom, last = list((await store.entries()).values())[-1]
    assert picture.data["content"][0]["text"] == "[image: file-service://f1]"
    assert (call.data["name"], call.data["arguments"]) == ("python", '{"input": "print(1)"}')
    assert (result.data["call_id"], result.data["output"]) == (call.data["call_id"], "1\n\nT\nu")
    assert (custom.data["content"]["user_profile"], last.data["role"]) == ("Cyclist", "assistant")
    assert ["'broken'" in problem for problem in report.problems] == [True]
    await store.go_on(api("m", base_url=server.url))


async def test_a_later_export_adds_only_what_is_new(store, write):
    [first] = (await store.take(write([export()]))).changed
    await store.session.checkout(f"{first.namespace}/main")
    await say(store.session, "Said here.")
    grown = {"q2": node("b", "user", "When?"), "a2": node("a", "user", "Why?")}
    report = await store.take(write([export("q2", "Renamed", **grown)]))
    assert report.changed == [(first.namespace, 2, first.branches)]
    assert await said(store.session) == ["Where to?", "Bergen.", "Said here.", "When?"]

    file = write([export("c", **grown, c=node("q", "assistant", "Bodø."))])
    [(namespace, entries, branches)] = (await store.take(file)).changed
    assert (namespace, entries, len(branches)) == (first.namespace, 1, 1)
    ends = sorted(outline[-1] for outline in (await store.outlines()).values())
    assert ends == ["assistant: Bodø.", "user: When?", "user: Why?"]
    refs = git(store.path, "for-each-ref")
    assert ((await store.take(file)).unchanged, git(store.path, "for-each-ref")) == (1, refs)


REGENERATED = export("c", c=node("q", "assistant", "Bodø."))


async def test_the_active_branch_follows_the_source_and_no_branch_changes_direction(store, write):
    for conversation, answer in (
        (export(), "Bergen"),
        (REGENERATED, "Bodø"),
        (export("a"), "Oslo"),
    ):
        await store.take(write([conversation]))
        assert await store.active() == ["user: Where to?", f"assistant: {answer}."]
    assert (await store.outlines())["main"][-1] == "assistant: Bergen."


async def test_a_checkout_and_a_title_made_here_hold_until_the_source_changes(store, write):
    await store.take(write([REGENERATED]))
    conversation = await store.conversation()
    other, *_ = await create_session(conversation).refs()
    await create_session(conversation).checkout(other)
    await conversation.update_info(title="Mine")
    await store.take(write([REGENERATED], "again.json"))
    assert ((info := await store.info()).active_branch, info.title) == (other, "Mine")
    await store.take(
        write([export("n", "Theirs", c=REGENERATED["mapping"]["c"], n=node("c", "user", "?"))])
    )
    assert ((info := await store.info()).active_branch, info.title) == ("main", "Theirs")


async def test_an_older_export_changes_nothing(store, write):
    await store.take(write([export("c", "New", c=node("q", "assistant", "Bodø.", 50))]))
    assert (await store.take(write([export()]))).changed == []
    assert ((await store.info()).title, (await store.active())[-1]) == ("New", "assistant: Bodø.")


async def test_two_machines_that_saw_different_titles_have_one_conversation(new_store, write):
    here, there = new_store(), new_store()
    await there.take(write([export()]))
    await here.take(write([export(title="Renamed")]))
    git(here.path, "remote", "add", "origin", there.path)
    await here.store.sync()
    assert await here.info() == await there.info()
    assert len(await here.entries()) == 2


async def test_citation_markers_become_links(store, write):
    cite, unknown = (f"\ue200cite\ue202turn0search{n}\ue201" for n in (0, 1))
    city = '\ue200entity\ue202["city","Oslo",0]\ue201'
    text = f"🍐 Pears【3†source】 ripen.{cite} In \ue203{city}\ue204.{unknown}"
    page = {"title": "A [page]", "url": "https://example.com/a (1)"}
    details = {
        "citations": [{"start_ix": 8, "metadata": page}],
        "content_references": [
            {"matched_text": cite, "alt": "([B](https://example.com/b))"},
            {"matched_text": " ", "alt": "Sources"},
        ],
    }
    await store.take(write([export("n", n=node("q", "assistant", text, metadata=details))]))
    assert (await store.sends())[-1] == (
        r"🍐 Pears ([A \[page\]](https://example.com/a%20%281%29)) ripen. "
        "([B](https://example.com/b)) In Oslo."
    )


async def test_a_model_that_is_given_only_for_the_conversation_counts(store, write):
    await store.take(write([{**export("a"), "default_model_slug": "gpt-x"}]))
    assert (await create_session(await store.conversation()).path())[-1].meta["model"] == "gpt-x"


async def test_an_export_in_a_zip_in_a_zip_with_other_items(store, tmp_path):
    with zipfile.ZipFile(inner := tmp_path / "inner.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations-000.json", json.dumps([{"user": 1}, None, export()]))
    with zipfile.ZipFile(outer := tmp_path / "outer.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(inner, "Activity/Conversations.zip")
    report = await store.take(outer)
    assert (len(report.changed), report.problems) == (1, [])
    assert report.left_out == {"item that is no conversation": 2}


async def test_many_conversations_are_written_together(store, write):
    report = await store.take(write([[export(id=str(n)) for n in range(60)]]))
    assert len(report.changed) == len(await store.store.conversations()) == 60
    assert_healthy(store.path, only_namespaces=True)
    assert (await store.take(write([[export(id=str(n)) for n in range(61)]]))).unchanged == 60


@pytest.mark.parametrize("exports", [(export(), REGENERATED), (REGENERATED, export())])
async def test_a_sync_keeps_apart_the_answers_that_two_machines_imported(new_store, write, exports):
    here, there = stores = new_store(), new_store()
    for store, conversation in zip(stores, exports, strict=True):
        [imported] = (await store.take(write([conversation]))).changed
    await here.session.checkout(f"{imported.namespace}/main")
    await say(here.session, "Said here.")
    git(here.path, "remote", "add", "origin", there.path)
    await here.store.sync()
    assert await here.entries() == await there.entries()
    ways = {" ".join(each[1:]) for each in (await here.outlines()).values()}
    assert all(each.count("assistant") == 1 for each in ways)
    assert all(word in " ".join(ways) for word in ("Oslo", "Bergen", "Bodø", "Said here"))


async def test_a_main_that_was_pushed_stays(store, write, tmp_path):
    git(tmp_path, "init", "--bare", "hub")
    await store.take(write([export()]))
    git(store.path, "remote", "add", "origin", tmp_path / "hub")
    await store.store.push()
    [imported] = (await store.take(write([REGENERATED]))).changed
    [new] = imported.branches
    outlines = await store.outlines()
    assert (outlines["main"][-1], outlines[new][-1]) == ("assistant: Bergen.", "assistant: Bodø.")


def test_a_title_need_not_be_in_the_locale(repo, write, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert (
        "Imported 1" in apeira_process("-C", repo, "import", write([export(title="Tromsø")])).stdout
    )


async def test_what_was_purged_is_not_brought_back(store, write):
    [imported] = (await store.take(file := write([export()]))).changed
    await store.store.purge(imported.namespace)
    report = await store.take(file)
    assert report.left_out["branch that was purged from this store"] == 2
    assert await store.entries() == {}


async def test_what_was_deleted_here_is_not_brought_back(store, write):
    await store.take(file := write([export()]))
    other, _ = await store.session.refs()
    await store.session.delete(other)
    assert (await store.take(file)).unchanged == 1


async def test_a_zip_indentation_and_small_chunks_change_nothing(new_store, tmp_path, monkeypatch):
    conversations = [export(id=str(n), q2=node("b", "user", "]}, \u2028\ud83d")) for n in range(3)]
    (plain := tmp_path / "conversations.json").write_text(json.dumps(conversations))
    with zipfile.ZipFile(zipped := tmp_path / "export.zip", "w") as archive:
        archive.writestr("../chat.html", "")
        archive.writestr("conversations-000.json", json.dumps(conversations[:1]))
        archive.writestr(
            "conversations-001.json", "\ufeff" + json.dumps(conversations[1:], indent=1)
        )
    await (first := new_store()).take(plain)
    monkeypatch.setattr(json_files, "_CHUNK", 7)
    await (second := new_store()).take(zipped)
    assert len(await first.entries()) == 9
    assert await first.entries() == await second.entries()
    monkeypatch.setattr(json_files, "MAX_BYTES", 100)
    for each in (plain, zipped):
        with pytest.raises(ApeiraError, match="over 1 GiB"):
            await first.take(each)


async def test_of_a_torn_export_the_whole_conversations_come_in(store, tmp_path):
    (file := tmp_path / "conversations.json").write_text(
        json.dumps([export(), 5, export(id="2")])[:-50]
    )
    report = await store.take(file)
    assert len(report.changed) == 1
    assert ["The rest" in each for each in report.problems] == [True]
