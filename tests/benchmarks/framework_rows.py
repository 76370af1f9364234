"""Other frameworks on their own store and on ours, and the page in a browser."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from functools import partial

from bench import Row, alternating, command, megabytes, timed
from contestants import text, write_chatgpt_export
from rows import APEIRA


async def graph_turns(bench):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph

    from apeira_gitstore.langgraph import GitSaver

    def model(state):
        usage = {"input_tokens": 900, "output_tokens": 150, "total_tokens": 1050}
        about = {"model_name": "gpt-5.5", "finish_reason": "stop"}
        return {"messages": [AIMessage(text(), usage_metadata=usage, response_metadata=about)]}

    async def turn(graph):
        await asyncio.to_thread(
            graph.invoke, {"messages": text()}, {"configurable": {"thread_id": "1"}}
        )

    builder = StateGraph(MessagesState).add_node(model).add_edge(START, "model")
    ours, theirs = bench.place(), bench.place()
    theirs.mkdir()
    with closing(sqlite3.connect(theirs / "db", check_same_thread=False)) as connection:
        savers = {"ours": GitSaver(ours), "theirs": SqliteSaver(connection)}
        graphs = {name: builder.compile(saver) for name, saver in savers.items()}
        turns = {name: lambda graph=graph: timed(turn(graph)) for name, graph in graphs.items()}
        took = await alternating(500, **turns)
        sizes = megabytes(ours), megabytes(theirs)
        at_1000 = await alternating(40, **turns)
    work, peer = "A LangGraph turn at", "`SqliteSaver`"
    yield Row(f"{work} 20", took["ours"][5:15], peer, took["theirs"][5:15], 2)
    yield Row(f"{work} 1,000", at_1000["ours"], peer, at_1000["theirs"], 1)
    yield Row("The store after 500 such turns", [sizes[0]], peer, [sizes[1]], 0.1, "MB")


async def viewer(bench):
    from playwright.async_api import async_playwright

    files = {}
    for size in (20, 2000):
        write_chatgpt_export(export := bench.place().with_suffix(".json"), size)
        await command(APEIRA, "-C", store := bench.place(), "import", export)
        files[str(size)] = file = bench.place().with_suffix(".html")
        await command(APEIRA, "-C", store, "view", "--no-open", "-o", file)

    async def opening(browser, file, until):
        async def work():
            await page.goto(file.as_uri(), wait_until=until)
            await page.wait_for_function("() => document.querySelector('#messages article')")

        page = await browser.new_page()
        took = await timed(work())
        await page.close()
        return took

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for until, work, limit in [
            ("commit", "The file of 2,000 conversations shows the latest", 3),
            ("load", "It has read its whole file", None),
        ]:
            measures = {size: partial(opening, browser, f, until) for size, f in files.items()}
            took = await alternating(7, **measures)
            yield Row(work, took["2000"], "of 20", took["20"], limit)
        await browser.close()


GROUPS = [graph_turns, viewer]
