"""Each store behind the same few calls, with its default settings."""

import json
import os
import random
import re
import sqlite3
from functools import cache
from pydoc_data.topics import topics

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}

_random = random.Random(0)


@cache
def _words():
    return re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))


def text():
    """About 700 bytes of English words, at their usual frequencies and in no usual order."""
    return " ".join(_random.choices(_words(), k=_random.randint(90, 150)))


def messages(count):
    """Prompts and replies in turn, the replies in the shape that the Responses API gives."""
    return [
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": text()}],
        }
        if number % 2
        else {"type": "message", "role": "user", "content": text()}
        for number in range(count)
    ]


def write_chatgpt_export(path, conversations):
    """About 100 KB each: 60 messages, on three branches."""

    def node(key, parent, number):
        content = {"content_type": "text", "parts": [f"{text()} {text()}"]}
        author, details = {"role": ["user", "assistant"][number % 2]}, {"model_slug": "gpt-4o"}
        said = {"id": key, "author": author, "create_time": 1.7e9 + number, "content": content}
        return {"id": key, "parent": parent, "message": {**said, "metadata": details}}

    def conversation(number):
        mapping = {f"m{n}": node(f"m{n}", f"m{n - 1}", n) for n in range(58)}
        mapping |= {f"again{n}": node(f"again{n}", f"m{n - 1}", n) for n in (19, 39)}
        return {
            "title": f"Chat {number}",
            "id": str(number),
            "current_node": "m57",
            "mapping": mapping,
        }

    with path.open("w") as file:
        for number in range(conversations):
            file.write("[,"[number > 0] + json.dumps(conversation(number)))
        file.write("]")


def write_claude_session(path, session, turns, start=0, folder="/src"):
    """Append turns of four lines, in each of which the model writes a file of its own."""

    def lines(turn):
        code = "".join(f"value_{session}_{turn}_{row} = compute({row})\n" for row in range(20))
        written = {"file_path": f"{folder}/{session}_{turn}.py", "content": code}
        call = {"type": "tool_use", "id": f"c{turn}", "name": "Write", "input": written}
        result = {"type": "tool_result", "tool_use_id": f"c{turn}", "content": text()}
        for step, content in enumerate([text(), [call], [result], text()], 4 * turn):
            role, id = ["user", "assistant"][step % 2], f"{session}-{step}"
            reply = {"id": id, "model": "claude", "usage": {"input_tokens": 9}} if step % 2 else {}
            parent = f"{session}-{step - 1}" if step else None
            links = {
                "uuid": id,
                "parentUuid": parent,
                "sessionId": str(session),
                "cwd": str(folder),
            }
            said = {"role": role, "content": content, **reply}
            yield {"type": role, **links, "timestamp": 1.7e9 + step, "message": said}

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for turn in range(start, start + turns):
            file.writelines(json.dumps(each) + "\n" for each in lines(turn))


class Apeira:
    bare = True

    @staticmethod
    def load():
        global apeira, git_storage
        import apeira
        from apeira_gitstore import git_storage

    def __init__(self, path, namespace=None):
        self.load()
        self.store = git_storage(path, bare=self.bare, namespace=namespace)
        self.session = apeira.create_session(self.store, "main")

    async def add(self, items):
        await self.session.storage.append(*(apeira.entry("input", item) for item in items))

    async def read(self):
        return await self.session.build_input()

    async def fork(self, name):
        await self.session.fork(name)

    async def close(self):
        await self.store.aclose()


class ApeiraWorktree(Apeira):
    bare = False


class ApeiraLastPage(Apeira):
    async def read(self):
        return await self.session.path(limit=20)


class ApeiraFirstPage(Apeira):
    async def read(self):
        return await self.store.conversations(limit=20)


class SQLiteSession:
    @staticmethod
    def load():
        global agents
        import agents.extensions.memory

    def __init__(self, path):
        self.load()
        path.mkdir(exist_ok=True)
        self.session = self.open(path / "history.db")

    def open(self, file):
        return agents.SQLiteSession("chat", file)

    async def add(self, items):
        await self.session.add_items(items)

    async def read(self):
        return await self.session.get_items()

    async def close(self):
        self.session.close()


class AdvancedSQLiteSession(SQLiteSession):
    turn = 5001

    def open(self, file):
        kind = agents.extensions.memory.AdvancedSQLiteSession
        return kind(session_id="chat", db_path=file, create_tables=True)

    async def fork(self, name):
        """It branches before a turn, so each fork is one turn shorter than the last."""
        self.turn -= 1
        await self.session.create_branch_from_turn(self.turn, name)


class SqliteSaver:
    """One checkpoint read and one written for a turn, which is less than a graph does."""

    def __init__(self, path):
        from langgraph.checkpoint import sqlite

        path.mkdir(exist_ok=True)
        self.connection = sqlite3.connect(path / "history.db", check_same_thread=False)
        self.saver = sqlite.SqliteSaver(self.connection)
        self.config = {"configurable": {"thread_id": "chat", "checkpoint_ns": ""}}
        self.history = []

    async def add(self, items):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.checkpoint.base import empty_checkpoint

        new = [(HumanMessage if i["role"] == "user" else AIMessage)(i["content"]) for i in items]
        checkpoint = {**empty_checkpoint(), "channel_values": {"messages": self.history + new}}
        self.saver.put(self.config, checkpoint, {}, {})

    async def read(self):
        self.history = self.saver.get_tuple(self.config).checkpoint["channel_values"]["messages"]
        return self.history

    async def close(self):
        self.connection.close()
