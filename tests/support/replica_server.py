"""A server on `remote_storage`: `replica_server.py URL CACHE LEDGER agent|graph`.

It takes requests as JSON lines, serves them at once, and answers each with its `id`.
"""

import asyncio
import json
import sys

from apeira import (
    SessionError,
    approve,
    create_agent,
    create_session,
    run,
    tool,
    tool_context,
    user,
)
from apeira.testing import scripted, tool_call
from apeira_gitstore import remote_storage
from apeira_gitstore.replicas import running_turns

url, cache, ledger, kind = sys.argv[1:]
running_turns.TURN_TIMEOUT_SECONDS = 6
store = remote_storage(url, cache=cache)


@tool(needs_approval=True)
def refund() -> str:
    with open(ledger, "a") as file:
        print(tool_context().key, file=file)
    return "Refunded."


def model(request):
    """Reply with the prompts so far."""
    if str(request.input[-1].get("content")).startswith("refund"):
        return tool_call("refund")
    return " ".join(["saw", *(e["content"] for e in request.input if e.get("role") == "user")])


async def with_an_agent(action, name, text):
    if action == "purge":
        return (await store.purge(name, missing_ok=True)).id
    session = create_session(store.conversation(name), "main")
    agent = create_agent(runner=scripted(model), storage=session.storage, tools=[refund])
    if action == "approve":
        calls = await agent.pending()
        return calls and (await run(agent, approve(calls[0].call_id))).text
    if action == "fork":
        return await session.fork(text, checkout=False)
    if action == "switch":
        branches = sorted(await session.refs())
        return branches and await session.checkout(branches[hash(text) % len(branches)])
    if action == "edit":
        prompts = [each for each in await session.path() if each.data.get("role") == "user"]
        if prompts:
            await session.fork(text, before=prompts[-1].id)
    return (await run(agent, user(text))).text


def on_a_graph():
    from langgraph.graph import START, MessagesState, StateGraph

    from apeira_gitstore.langgraph import GitSaver

    def reply(state):
        prompts = (each.content for each in state["messages"] if each.type == "human")
        return {"messages": [("ai", " ".join(["saw", *prompts]))]}

    saver = GitSaver(store)
    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(saver)

    async def handle(action, name, text):
        if action == "purge":
            return await saver.adelete_thread(name)
        state = await graph.ainvoke({"messages": text}, {"configurable": {"thread_id": name}})
        return state["messages"][-1].content

    return handle


async def answer(handle, request):
    try:
        outcome = {"reply": await handle(*request["args"])}
    except SessionError as error:
        outcome = {"error": error.code, "message": str(error)}
    except Exception as error:
        outcome = {"error": "crash", "message": repr(error)}
    print(json.dumps({"id": request["id"], **outcome}), flush=True)


async def main():
    handle = on_a_graph() if kind == "graph" else with_an_agent
    async with asyncio.TaskGroup() as requests:
        while line := await asyncio.to_thread(sys.stdin.readline):
            requests.create_task(answer(handle, json.loads(line)))


asyncio.run(main())
