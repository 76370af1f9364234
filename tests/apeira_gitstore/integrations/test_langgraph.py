"""`GitSaver`, under LangGraph's conformance tests and real graphs."""

import asyncio
import json
import operator
import random
import subprocess
import sys
from datetime import date
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Send

from apeira import create_session
from apeira.backend import text_of, without_hidden
from apeira_gitstore import audit
from apeira_gitstore.langgraph import GitSaver
from support import apeira, assert_healthy, git, graphs, holders, raises, subjects
from support.graphs import ask, chat_graph, nested_graph, texts, thread
from support.typed_values import VALUES, Point

MAIN = "langgraph/t/main"


def messages_on(repo, branch=MAIN):
    return [each for each in subjects(repo, branch) if each.startswith(("user", "assistant"))]


def branches(repo):
    return git(repo, "for-each-ref", "--format=%(refname:short)", "refs/heads/langgraph").split()


def one_step(state_type, node, saver):
    return StateGraph(state_type).add_node("n", node).add_edge(START, "n").compile(saver)


class Anything(TypedDict):
    value: Any
    count: int


async def test_conformance(repo):
    @checkpointer_test(name="GitSaver")
    async def saver():
        yield GitSaver(repo)

    results = (await validate(saver)).results.values()
    assert [failure for each in results for failure in each.failures] == []
    assert sum(each.tests_passed for each in results) >= 81
    assert_healthy(repo, only_namespaces=True)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_a_thread_reads_like_any_conversation(repo, tmp_path, durability):
    graph = chat_graph(saver := GitSaver(repo))
    graph.invoke({"messages": "Hello from Zürich."}, thread(), durability=durability)
    await graph.ainvoke({"messages": "And now?"}, thread(), durability=durability)
    assert messages_on(repo) == [
        *("user: Hello from Zürich.", "assistant: Saw 1.", "user: And now?", "assistant: Saw 3.")
    ]
    assert git(repo, "grep", "-c", "Zürich", MAIN).endswith(".json:1")
    assert len(git(repo, "grep", "Zürich", MAIN).splitlines()) == 1
    totals = (await audit.stats(saver.store)).by_model["m1"]
    assert (totals.turns, totals.input_tokens, totals.output_tokens) == (2, 20, 6)
    assert "langgraph " in apeira("-C", repo, "ls").stdout
    assert "Saw 3." in apeira("-C", repo, "log", "langgraph/t").stdout
    assert apeira("-C", repo, "grep", "Zürich").stdout.count("Zürich") == 1
    apeira("-C", repo, "view", "--no-open", "-o", tmp_path / "page.html")
    assert "Saw 3." in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("build", [chat_graph, nested_graph])
def test_an_interrupt_is_resumed_in_a_new_process(repo, build):
    graph = build(GitSaver(repo))
    ask(graph, "Refund A1.")
    assert graph.get_state(thread()).interrupts[0].value == {"refund": "A1"}
    subprocess.run([sys.executable, graphs.__file__, build.__name__, repo], check=True)
    assert texts(graph) == ["Refund A1.", "", "A1: done", "Saw 3."]
    assert [each for each in subjects(repo, MAIN) if not each.startswith(("event", "custom"))][
        -4:
    ] == [
        *("user: Refund A1.", 'call: refund({"order": "A1"})'),
        *("result: refund → A1: done", "assistant: Saw 3."),
    ]


async def test_time_travel_makes_a_branch(repo):
    graph = chat_graph(saver := GitSaver(repo))
    ask(graph, "One.")
    after_one = graph.get_state(thread()).config
    ask(graph, "Two.")
    after_two = graph.get_state(thread()).config
    await graph.ainvoke({"messages": "Other."}, after_one)
    [fork, main] = branches(repo)
    assert messages_on(repo, main)[2:] == ["user: Two.", "assistant: Saw 3."]
    assert messages_on(repo, fork)[2:] == ["user: Other.", "assistant: Saw 3."]
    assert fork.endswith((await saver.store.conversation("t").info()).active_branch)
    assert texts(graph)[2] == "Other."
    await graph.ainvoke({"messages": "Three."}, after_two)
    assert branches(repo) == [fork, main]
    assert texts(graph)[::2] == ["One.", "Two.", "Three."]
    await saver.store.purge(fork.removeprefix("langgraph/"))
    assert texts(chat_graph(GitSaver(repo)))[::2] == ["One.", "Two.", "Three."]


async def test_edited_and_removed_messages_are_hidden_and_count_once(repo):
    graph = chat_graph(saver := GitSaver(repo))
    first, answer = ask(graph, "One.")
    before = graph.get_state(thread()).config
    answer.content = "Edited."
    graph.update_state(thread(), {"messages": [answer, RemoveMessage(first.id)]})
    assert texts(graph) == ["Edited."]
    assert texts(graph, before) == ["One.", "Saw 1."]
    path = without_hidden(await create_session(saver.store.conversation("t")).path())
    assert [text_of(each.data["content"]) for each in path if each.type == "input"] == ["Edited."]
    assert (await audit.stats(saver.store)).total.output_tokens == 3


def test_what_was_read_can_be_changed_without_changing_the_store(repo):
    graph = chat_graph(GitSaver(repo))
    ask(graph, "One.")
    graph.get_state(thread()).values["messages"][1].response_metadata["model_name"] = "other"
    assert graph.get_state(thread()).values["messages"][1].response_metadata["model_name"] == "m1"


@pytest.mark.parametrize("seed", range(3))
def test_random_work_gives_the_history_of_the_memory_saver(repo, seed):
    def history(saver_for_each_step):
        chance = random.Random(seed)
        for step in range(14):
            graph = chat_graph(saver_for_each_step())
            states = [each for each in graph.get_state_history(thread()) if not each.next]
            state = chance.choice(states) if states and chance.random() < 0.4 else None
            messages = (state or graph.get_state(thread())).values.get("messages")
            config = state.config if state else thread()
            if messages and chance.random() < 0.4:
                id = chance.choice(messages).id
                change = chance.choice([RemoveMessage(id), AIMessage(f"Edit {step}.", id=id)])
                graph.update_state(config, {"messages": [change, AIMessage("Done.")]}, "model")
            else:
                ask(graph, f"Step {step}.", config)
        states = graph.get_state_history(thread())
        return [
            (e.next, e.metadata["step"], [m.text for m in e.values["messages"]]) for e in states
        ]

    memory, git_saver = InMemorySaver(), GitSaver(repo)
    ours = history(lambda: git_saver if seed else GitSaver(repo))
    assert ours == history(lambda: memory)


def test_values_come_back_equal_and_of_their_own_types(repo):
    values = [*VALUES, Send("n", {"messages": [HumanMessage("Hi.", id="1")]})]
    one_step(Anything, lambda state: {"value": values}, GitSaver(repo)).invoke({}, thread())
    found = GitSaver(repo).get(thread())["channel_values"]["value"]
    assert found == values
    assert [type(each) for each in found] == [type(each) for each in values]


def test_a_value_that_would_need_pickle_is_refused(repo):
    graph = one_step(Anything, lambda state: {"value": object()}, GitSaver(repo))
    with raises("invalid_entry", "type object cannot be stored"):
        graph.invoke({"count": 1}, thread())


def test_a_large_value_that_stays_is_not_stored_again(repo):
    graph = one_step(Anything, lambda state: {"count": state["count"] + 1}, GitSaver(repo))
    graph.invoke({"value": "needle " * 100, "count": 0}, thread())
    copies = git(repo, "grep", "-l", "needle", MAIN)
    for _ in range(3):
        state = graph.invoke({"count": 5}, thread())
    assert git(repo, "grep", "-l", "needle", MAIN) == copies
    assert state == {"value": "needle " * 100, "count": 6}


def test_plain_messages_are_stored_once_each(repo):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    answer = {"role": "assistant", "content": "Fine."}
    graph = one_step(State, lambda state: {"messages": [answer]}, GitSaver(repo))
    for _ in range(3):
        prompt = {"role": "user", "content": "Yes."}
        state = graph.invoke({"messages": [prompt]}, thread(), durability="sync")
    assert state["messages"] == [prompt, answer] * 3
    assert messages_on(repo) == ["user: Yes.", "assistant: Fine."] * 3


def test_pruning_keeps_what_a_delta_channel_needs(repo):
    def reducer(messages, writes):
        return add_messages(messages, [each for write in writes for each in write])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(reducer, snapshot_frequency=4)]

    graph = one_step(State, graphs.model, saver := GitSaver(repo))
    for number in range(5):
        graph.invoke({"messages": [HumanMessage(str(number))]}, thread())
    before = texts(graph)
    saver.prune(["t"])
    assert 1 < len(list(saver.list(thread()))) < 15
    assert texts(graph) == before
    assert len(before) == len(messages_on(repo)) == 10


def test_a_failed_step_is_run_again(repo):
    outcomes = [{"count": 2}, ValueError("No.")]

    def node(state):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    graph = one_step(Anything, node, GitSaver(repo))
    with pytest.raises(ValueError, match="No"):
        graph.invoke({"count": 1}, thread())
    assert graph.get_state(thread()).tasks[0].error == "ValueError('No.')"
    assert graph.invoke(None, thread()) == {"count": 2}


async def test_redaction_reaches_messages_state_and_bytes(repo):
    secret = "hunter2-hunter2"
    value = [HumanMessage(f"Use {secret}."), b"\xff" + secret.encode(), {secret: (secret,)}]
    graph = one_step(Anything, lambda state: {"value": value}, saver := GitSaver(repo))
    await graph.ainvoke({}, thread())
    await saver.store.redact(secret)
    assert holders(repo, secret) == []
    message, data, _ = (await graph.aget_state(thread())).values["value"]
    assert message.content.startswith("Use [redacted")
    assert data.startswith(b"\xff[redacted")


async def test_the_credential_check_sees_into_bytes(repo):
    key = b"\xff-----BEGIN RSA PRIVATE KEY-----\n" + b"MIIEow7Zq9xK2v" * 20 + b"\n"
    key += b"-----END RSA PRIVATE KEY-----\n"
    graph = one_step(Anything, lambda state: {"value": key}, saver := GitSaver(repo))
    await graph.ainvoke({}, thread())
    assert await saver.store.scan()


def test_deleting_purges_one_thread_only(repo):
    graph = chat_graph(saver := GitSaver(repo))
    ids = ["a", "a/b", "a+b", "A", "main", "", "=", "x" * 300, 7]
    for id in ids:
        ask(graph, f"Secret of <{id}>.", thread(id))
    assert {each.config["configurable"]["thread_id"] for each in saver.list(None)} == {
        *map(str, ids)
    }
    saver.delete_thread("a")
    assert saver.get(thread("a")) is None
    assert holders(repo, "Secret of <a>") == []
    assert [texts(graph, thread(id))[0] for id in ids[1:]] == [f"Secret of <{e}>." for e in ids[1:]]
    assert len(ask(graph, "Anew.", thread("a"))) == 2


def test_a_copy_shares_commits_and_outlives_its_source(repo):
    graph = chat_graph(saver := GitSaver(repo))
    ask(graph, "One.")
    saver.copy_thread("t", "u")
    assert git(repo, "rev-parse", MAIN) == git(repo, "rev-parse", "langgraph/u/main")
    with raises("exists"):
        saver.copy_thread("t", "u")
    saver.delete_thread("t")
    assert len(ask(graph, "Two.", thread("u"))) == 4


async def test_two_machines_keep_both_lines_of_work(repo, tmp_path):
    git(tmp_path, "init", "--bare", remote := tmp_path / "remote.git")
    here = chat_graph(GitSaver(repo))
    ask(here, "One.")
    git(repo, "remote", "add", "origin", remote)
    await here.checkpointer.store.sync()
    git(tmp_path, "clone", remote, tmp_path / "clone")
    there = chat_graph(GitSaver(tmp_path / "clone"))
    ask(here, "Here.")
    mine = here.get_state(thread()).config
    ask(there, "There.")
    for graph in (here, there, here):
        await graph.checkpointer.store.sync()
    for graph in (here, there):
        assert texts(graph)[::2] == ["One.", "There."]
        assert exported(graph.checkpointer.store.path)[::2] == ["One.", "There."]
        assert texts(graph, mine)[::2] == ["One.", "Here."]
    assert sorted(messages_on(repo, each)[2] for each in branches(repo)) == [
        *("user: Here.", "user: There.")
    ]
    git(tmp_path, "clone", remote, tmp_path / "third")
    third = chat_graph(GitSaver(tmp_path / "third"))
    assert len(list(third.checkpointer.list(None))) == 9
    assert "langgraph/t" in apeira("-C", tmp_path / "third", "ls").stdout
    assert [each.text for each in ask(third, "On.")][::2] == ["One.", "There.", "On."]


async def test_many_threads_at_once(repo):
    graph = chat_graph(GitSaver(repo))

    async def talk(id):
        for number in range(3):
            await graph.ainvoke({"messages": f"{id} {number}"}, thread(id))

    await asyncio.gather(*map(talk, range(8)))
    for id in range(8):
        assert texts(graph, thread(id))[::2] == [f"{id} {number}" for number in range(3)]


def test_a_removed_message_is_reported_not_skipped(repo):
    ask(chat_graph(GitSaver(repo)), "One.")
    git(repo, "checkout", MAIN)
    [file] = repo.glob("entries/*/*/*-user-*")
    id = json.loads(file.read_text())["id"]
    git(repo, "rm", file)
    git(repo, "commit", "-m", "Remove a message")
    with raises("invalid_entry", id):
        texts(chat_graph(GitSaver(repo)))


def test_a_transcript_channel_is_refused_at_its_first_write(repo):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    with pytest.raises(TypeError, match="add_messages"):
        ask(one_step(State, graphs.model, GitSaver(repo)), "One.")


def exported(repo):
    lines = apeira("-C", repo, "export", "langgraph/t", "--format", "openai").stdout
    return [each["content"] for each in json.loads(lines)["messages"]]


async def test_an_edit_keeps_its_place_and_its_turn(repo):
    graph = chat_graph(saver := GitSaver(repo))
    first, _ = ask(graph, "One.")
    ask(graph, "Two.")
    graph.update_state(thread(), {"messages": [HumanMessage("ONE.", id=first.id)]})
    assert exported(repo) == texts(graph) == ["ONE.", "Saw 1.", "Two.", "Saw 3."]
    assert (await audit.stats(saver.store)).total.turns == 2


async def test_a_subagent_keeps_its_messages_to_itself(repo):
    def delegate(state):
        chat_graph().invoke({"messages": "Look it up."})
        return {"messages": [graphs.reply("Found.")]}

    ask(one_step(MessagesState, delegate, saver := GitSaver(repo)), "Find it.")
    assert exported(repo) == ["Find it.", "Found."]
    totals = (await audit.stats(saver.store)).total
    assert (totals.turns, totals.output_tokens) == (1, 6)


def test_the_functional_api_shows_each_prompt_once(repo):
    @entrypoint(checkpointer=GitSaver(repo))
    def chat(new, *, previous):
        return [*add_messages(previous or [], new), AIMessage("Fine.", id=new[0]["content"])]

    for text in "ab":
        chat.invoke([{"role": "user", "content": text}], thread())
    assert exported(repo) == ["a", "Fine.", "b", "Fine."]


async def test_other_state_and_failures_can_be_found(repo):
    def node(state):
        raise ValueError("Boom.")

    with pytest.raises(ValueError, match="Boom"):
        one_step(Anything, node, GitSaver(repo)).invoke({"value": "walrus"}, thread())
    assert "walrus" in apeira("-C", repo, "grep", "walrus").stdout
    assert "Boom." in apeira("-C", repo, "log", "--all").stdout


async def test_no_redaction_makes_a_thread_unreadable(repo):
    graph = one_step(Anything, lambda state: {"count": 1}, saver := GitSaver(repo))
    graph.invoke({"value": [date(1980, 2, 3), Point(1), HumanMessage("Hi.")]}, thread())
    for text in ("typed_values", "human", "langgraph", "channels"):
        with raises("invalid_entry", "structure"):
            await saver.store.redact(text)
    await saver.store.redact("1980-02-03")
    born, point, _ = graph.invoke({}, thread())["value"]
    assert (born[:9], point) == ("[redacted", Point(1))
