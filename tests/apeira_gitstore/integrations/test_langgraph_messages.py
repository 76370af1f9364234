"""What is read, exported or resumed of a thread is exactly the messages of its state."""

import asyncio
import random
from itertools import count

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from apeira import create_session
from apeira.backend import text_of, without_hidden
from apeira_gitstore.langgraph import GitSaver


class State(MessagesState):
    archive: list


def graph_of(saver, chance):
    numbers, removed = count(), []

    def say():
        words = f"reply {next(numbers)}"
        return chance.choice(
            [AIMessage(words), ("ai", words), {"role": "assistant", "content": words}]
        )

    def edit(state):
        old, clear = state["messages"], RemoveMessage(REMOVE_ALL_MESSAGES)
        one = chance.choice(old)
        match chance.choice(["add", "add", "remove", "replace", "shuffle", "summarise", "restore"]):
            case "remove":
                removed.append(one)
                return {
                    "messages": [RemoveMessage(one.id), say()],
                    "archive": [one, AIMessage("aside")],
                }
            case "replace":
                return {"messages": [AIMessage(f"edit {next(numbers)}", id=one.id)]}
            case "shuffle":
                return {"messages": [clear, *chance.sample(old, len(old))]}
            case "summarise":
                return {"messages": [clear, say(), *old[-2:]]}
            case "restore" if removed:
                return {"messages": [removed.pop()]}
        return {"messages": [say()]}

    async def slow(state):
        await asyncio.sleep(0.02)
        return {"messages": [say()]}

    def ask(state):
        interrupt("Send it?")

    inner = StateGraph(MessagesState).add_sequence([slow, ask]).add_edge(START, "slow").compile()
    builder = StateGraph(State).add_node(edit).add_node("a_slow", slow).add_node(ask)
    builder.add_node("inner", inner)
    builder.add_node("quick", lambda state: {"messages": [say()]})
    routes = [["edit"]] * 3 + [
        ["a_slow", "quick"],
        ["quick", "ask"],
        ["a_slow", "quick", "ask"],
        ["inner"],
    ]
    builder.add_conditional_edges(START, lambda state: chance.choice(routes))
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("seed", range(9))
async def test_after_any_steps(repo, seed):
    chance, saver = random.Random(seed), GitSaver(repo)
    graph, config = graph_of(saver, chance), {"configurable": {"thread_id": "t"}}
    state, durability = None, ("sync", "async", "exit")[seed % 3]
    for turn in range(15):
        words = chance.choice(["yes", f"prompt {turn}"])
        prompt = chance.choice([words, HumanMessage(words), {"role": "user", "content": words}])
        is_resumed = state and state.interrupts and chance.random() < 0.4
        given = Command(resume="yes") if is_resumed else {"messages": [prompt]}
        await graph.ainvoke(given, config, durability=durability)
        state = await graph.aget_state(config)
        entries = await create_session(saver.store.conversation("t")).path()
        shown = [text_of(e.data["content"]) for e in without_hidden(entries) if e.type == "input"]
        assert shown == [each.content for each in state.values["messages"]]
