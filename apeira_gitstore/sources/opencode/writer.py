"""Giving OpenCode a conversation as a new session, through `opencode import`."""

import subprocess
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from apeira import ApeiraError
from apeira.backend import from_model, kind_of
from apeira_gitstore.sources.common.protocol import NewSession, Resumption
from apeira_gitstore.sources.common.session_input import Sent, session_input
from apeira_gitstore.sources.opencode import database
from apeira_gitstore.sources.opencode.reader import identity_of

Fields = dict[str, Any]

_ID_RANGE = 2**48
_NO_TOKENS = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def write(resumption: Resumption) -> NewSession:
    items = session_input(resumption.entries, resumption.origin)
    now, folder = round(time.time() * 1000), resumption.folder
    # The ids of sessions count down, and those of messages and parts count up.
    id = f"ses_{~(now << 12) % _ID_RANGE:012x}{resumption.id.replace('-', '')[-14:]}"
    messages = _Messages(id, folder, _model(folder), start=now - len(items))
    for sent in items:
        messages.add(sent)
    info = {
        "id": id,
        "slug": "apeira",
        "title": resumption.title or "Resumed",
        "version": "0.0.0",
        "time": {"created": now, "updated": now},
    }
    save = partial(_import, {"info": info, "messages": messages.all}, folder)
    command = ["opencode", "--session", id]
    return NewSession(id, database.path() / id, save, command, identity_of(messages.all))


class _Messages:
    """Builds messages a millisecond apart, since the program orders them by time and by id."""

    def __init__(self, session: str, folder: Path, model: Fields, start: int) -> None:
        self.all: list[Fields] = []
        self._session, self._folder, self._model = session, str(folder), model
        self._time, self._parts = start, 0
        self._prompt_id = ""
        self._is_in_a_reply = False
        self._calls: dict[str, Fields] = {}

    def add(self, sent: Sent) -> None:
        kind = kind_of(sent.item)
        if from_model(sent.item) and not self._is_in_a_reply:
            self._start_reply()
        self._is_in_a_reply = from_model(sent.item)
        if kind == "function_call":
            self._add_call(sent)
        elif kind == "function_call_output":
            self._add_result(sent)
        elif kind == "assistant":
            self._add_part(type="text", text=sent.text, metadata=sent.mark)
        else:
            self._prompt_id = self._start("user", model=self._model)
            text = sent.text or "[attachment]"
            self._add_part(type="text", text=text, synthetic=sent.is_context, metadata=sent.mark)
            self.all[-1]["parts"] += self._files(sent)

    def _start_reply(self) -> None:
        self._start(
            "assistant",
            parentID=self._prompt_id or self._id("msg"),
            mode="build",
            path={"cwd": self._folder, "root": self._folder},
            cost=0,
            tokens=_NO_TOKENS,
            modelID=self._model["modelID"],
            providerID=self._model["providerID"],
            finish="stop",
        )
        self.all[-1]["info"]["time"]["completed"] = self._time

    def _add_call(self, sent: Sent) -> None:
        call = sent.item
        state = {"input": orjson.loads(call["arguments"])}
        self._calls[call["call_id"]] = state
        self._add_part(
            type="tool", tool=call["name"], callID=call["call_id"], state=state, metadata=sent.mark
        )

    def _add_result(self, sent: Sent) -> None:
        state = self._calls[sent.item["call_id"]]
        state |= {"metadata": sent.mark, "time": {"start": self._time, "end": self._time}}
        if sent.is_error:
            state |= {"status": "error", "error": sent.text}
        else:
            state |= {"status": "completed", "title": "", "output": sent.text}
            state["attachments"] = self._files(sent)

    def _files(self, sent: Sent) -> list[Fields]:
        return [self._part(type="file", mime=each.type, url=each.url) for each in sent.media]

    def _start(self, role: str, **fields: object) -> str:
        self._time, self._parts = self._time + 1, 0
        id = self._id("msg")
        info = {"id": id, "sessionID": self._session, "role": role, "agent": "build", **fields}
        self.all.append({"info": info | {"time": {"created": self._time}}, "parts": []})
        return id

    def _add_part(self, **fields: object) -> None:
        self.all[-1]["parts"].append(self._part(**fields))

    def _part(self, **fields: object) -> Fields:
        self._parts += 1
        message = self.all[-1]["info"]["id"]
        return {"id": self._id("prt"), "sessionID": self._session, "messageID": message, **fields}

    def _id(self, prefix: str) -> str:
        order = ((self._time << 12) + self._parts) % _ID_RANGE
        return f"{prefix}_{order:012x}{uuid.uuid4().hex[:14]}"


def _model(folder: Path) -> Fields:
    """Choose the model that the session goes on with: the one last used, or the one set."""
    model = database.latest_model()
    if model:
        return model
    provider, _, name = (
        orjson.loads(_run(folder, "debug", "config")).get("model", "").partition("/")
    )
    if not name:
        raise ApeiraError("OpenCode has no model yet. Give it one prompt, and resume again.")
    return {"providerID": provider, "modelID": name}


def _import(session: Fields, folder: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        file.write(orjson.dumps(session))
        file.flush()
        _run(folder, "import", file.name)


def _run(folder: Path, *arguments: str) -> str:
    command = ["opencode", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise ApeiraError("opencode is not on the PATH. Install it, and resume again.") from None
    if done.returncode:
        raise ApeiraError(f"`opencode {arguments[0]}` failed: {done.stderr.strip()[-500:]}")
    return done.stdout
