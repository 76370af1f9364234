import json
import zipfile

import pytest

from apeira import ApeiraError
from apeira_gitstore.transcripts import source
from support import apeira_process, git, said, say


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
    imported = {"imported": report.changed[0].namespace.removeprefix("a-trip-")}
    assert [(e.timestamp, e.meta) for e in main] == [
        (1000, imported),
        (10_000, imported),
        (5500, {"model": "gpt-4o", **imported}),
    ]
    assert (other[-1].timestamp, other[:2]) == (10_000, main[:2])
    assert report.left_out == {"empty ChatGPT message": 1}
    assert report.changed[0].namespace.startswith("a-trip-")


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


async def test_main_follows_a_regenerated_answer_as_in_a_first_import(new_store, write):
    later, fresh = new_store(), new_store()
    for store, conversation in ((later, export()), (later, REGENERATED), (fresh, REGENERATED)):
        await store.take(write([conversation]))
    assert (await later.outlines())["main"] == ["user: Where to?", "assistant: Bodø."]
    assert await later.entries() == await fresh.entries()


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


def test_a_title_that_the_locale_cannot_spell_is_a_clear_error(repo, write, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    done = apeira_process("-C", repo, "import", write([export(title="Tromsø")]), check=False)
    assert ("Set PYTHONUTF8=1" in done.stderr, "Traceback" in done.stderr) == (True, False)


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
    monkeypatch.setattr(source, "_CHUNK", 7)
    await (second := new_store()).take(zipped)
    assert len(await first.entries()) == 9
    assert await first.entries() == await second.entries()
    monkeypatch.setattr(source, "MAX_BYTES", 100)
    for each in (plain, zipped):
        with pytest.raises(ApeiraError, match="over 1 GiB"):
            await first.take(each)


async def test_of_a_torn_export_the_whole_conversations_come_in(store, tmp_path):
    (file := tmp_path / "conversations.json").write_text(
        json.dumps([export(), 5, export(id="2")])[:-50]
    )
    report = await store.take(file)
    assert len(report.changed) == 1
    assert ["Conversation 2" in report.problems[0], "The rest" in report.problems[1]] == [True] * 2
