"""Reading a Codex thread. A rewind or a fork starts a file that points into an earlier one."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from apeira.backend import Node, kind_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.codex import lines as rows
from apeira_gitstore.sources.codex.files import (
    file_id,
    fits,
    header_of,
    parent_id,
    rollouts_of,
    title_of,
)
from apeira_gitstore.sources.codex.lines import Rollout, Row, State
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.source_file import Line, NeedsWholeFile, SourceFile


def relatives(source: SourceFile) -> set[str]:
    """Return the ids of a file's thread, and of those that it was forked or spawned from."""
    header = header_of(source.path)
    ids = header.get("id"), header.get("forked_from_id"), parent_id(header)
    return set() if resumed.origin_of(header) else set(map(str, filter(None, ids)))


def read(source: SourceFile) -> Iterator[Conversation]:
    header = header_of(source.path)
    files = _segments(source, header)
    if source.path != files[-1] and files[-1] in source.context.files:
        return  # The thread is read with its last file.
    if source.path != files[-1]:
        files = files[: files.index(source.path) + 1]
    name = source.bookmark["name"] if source.bookmark else _name(source, header)
    thread = _Thread(source, name, header, files)
    if not thread.has_input:
        return
    git = header["git"] if isinstance(header.get("git"), dict) else {}
    parent, origin = parent_id(header), resumed.origin_of(header)
    meta = make.present(
        source="codex",
        folder=header.get("cwd"),
        git_branch=git.get("branch"),
        git_commit=git.get("commit_hash"),
        parent=parent and _name_of_thread(source, parent),
    )
    yield Conversation(
        thread.name,
        thread.tips[::-1],
        title_of(source),
        meta,
        began=make.milliseconds(header_of(files[0]).get("timestamp")),
        updated=thread.time,
        session=header.get("id") and str(header["id"]),
        branch=origin and origin.branch,
        is_tail=bool(source.bookmark),
    )


def _segments(source: SourceFile, header: Line) -> list[Path]:
    """List the files of a rollout's thread. Another with its id and no base is only a copy."""
    files = rollouts_of(source, header.get("id"))
    later = [each for each in files if len(files) > 1 and header_of(each).get("history_base")]
    if not header.get("history_base"):
        return [source.path, *later]
    first = [each for each in files if each not in later and each != source.path][:1]
    return first + (later if source.path in later else [source.path])


def _name(source: SourceFile, header: Line) -> str | None:
    """Name a thread's conversation. A fork is in its original's, and a subagent inside it."""
    origin = resumed.origin_of(header)
    if origin:
        return origin.namespace
    if not header.get("id"):
        return None
    ending = digest(f"codex {header['id']}")
    stored = source.context.stored_name(ending)
    if stored:
        return stored
    parent = parent_id(header)
    if parent:
        return "/".join(filter(None, [_name_of_thread(source, parent), f"agent-{ending}"]))
    original = header.get("forked_from_id")
    return _name_of_thread(source, original) if original else f"codex-{ending}"


def _name_of_thread(source: SourceFile, id: object) -> str | None:
    files = rollouts_of(source, id)
    return _name(source, header_of(files[0]) if files else {"id": id})


class _Point(NamedTuple):
    """A row, and the history up to it."""

    row: Row
    tip: Node


class _Thread:
    """The lines of history in a thread's files. The last of `tips` is the current one.

    An entry's id comes from its content, and from how often the thread has had that before.
    """

    def __init__(
        self, source: SourceFile, name: str | None, header: Line, files: list[Path]
    ) -> None:
        self.tips: list[Node] = []
        self.has_input, self.time = False, 0
        self._source, self._name, self._id = source, name, header.get("id")
        self._copies = Counter[str](source.bookmark["copies"] if source.bookmark else {})
        self._points: dict[object, list[_Point]] = {}
        for file in files[-1:] if source.bookmark else files:
            self._read(source if file == source.path else source.sibling(file))

    @property
    def name(self) -> str:
        return f"codex-{digest(f'codex {self._id}')}" if self._name is None else self._name

    def _read(self, source: SourceFile) -> None:
        header = {} if source.bookmark else header_of(source.path)
        base = self._base(header)
        state = State(**source.bookmark["state"]) if source.bookmark else State()
        rollout = Rollout(source, State(**vars(base[-1].row.state)) if base else state)
        for number, line in source.lines(fits):
            with source.reporting(f"Line {number}"):
                rollout.add(number, line)
        own = list(rollout.rows())
        copied = deque(self._copied(header))
        if not self._id:  # The earliest rollouts have none, and go by their first row.
            self._id = (own[0].time, own[0].gist) if own else []
        self.has_input |= bool(base) or any(row.entry.type == "input" for row in own)
        self.time = rollout.time
        last_prompt = next(filter(_is_typed, reversed(own)), None)
        points = self._points[file_id(source.path) or self._id] = list(base)
        tip = base[-1].tip if base else make.new_root()
        for row in own:
            if row is last_prompt:
                counts = {"copies": dict(self._copies), "state": vars(row.state)}
                source.set_bookmark(row.number, name=self.name, **counts)
            if row.entry.type != rows.ROLLBACK:
                self._copies[row.gist] += 1
            # A subagent's copy leaves out what its parent's requests used.
            while copied and copied[0].row.entry.type == "event" and row.entry.type != "event":
                copied.popleft()
            if copied and _is_copy(row, copied[0].row):
                tip = copied.popleft().tip
            else:
                copied.clear()
                with source.reporting(f"Line {row.number}"):
                    tip = self._extended(tip, row)
            points.append(_Point(row, tip))
        self.tips.append(tip)

    def _extended(self, tip: Node, row: Row) -> Node:
        kind, data, meta, id = entry = row.entry
        if self._source.bookmark and kind in (rows.ROLLBACK, rows.COMPACTION):
            raise NeedsWholeFile
        match kind:
            case rows.DROPPED:
                return tip
            case rows.ROLLBACK:
                undone = list(islice(make.prompts_before(tip), max(0, data)))
                if undone:
                    self.tips.append(tip)
                    return undone[-1].parent or tip
                return tip
            case rows.FAILURE:
                entry = make.failure(data["failure"], tip, meta.get("model"))
            case rows.ABORT:
                entry = make.abort(tip)
            case rows.COMPACTION:
                sent = meta["replacement"] or [items.message("user", [items.text_part(data)])]
                sealed = make.present(sealedBy=meta.get("sealedBy"))
                entry = make.summary(data, sent, tip)._replace(id=id, meta=sealed)
        key = f"codex {self._id} {self._copies[row.gist]} {row.gist}"
        return make.with_entries(tip, [entry], self.name, key, row.time)

    def _base(self, header: Line) -> list[_Point]:
        """Return the history that a file continues."""
        base = header.get("history_base")
        if not isinstance(base, dict):
            return []
        id, end = base.get("thread_id"), base.get("end_ordinal_exclusive")
        points = self._points.get(id) or self._points_in(id, header)
        if not points:
            self._source.left_out["start of a Codex thread whose earlier file is missing"] += 1
        return [each for each in points if each.row.ordinal < int(end or 0)]

    def _copied(self, header: Line) -> list[_Point]:
        """Return the history that an older kind of fork copies into its own file."""
        original = header.get("forked_from_id")
        # Release 0.2 gave a fork a conversation and entries of its own.
        is_alone = self.name == f"codex-{digest(f'codex {self._id}')}"
        return [] if header.get("history_base") or is_alone else self._points_in(original, header)

    def _points_in(self, id: object, header: Line) -> list[_Point]:
        """Read another thread, for the file that has this id."""
        files = rollouts_of(self._source, id) if id else []
        if not files:
            return []
        first = header_of(files[0])
        if first.get("id") == header.get("id"):
            return []
        other = _Thread(SourceFile(files[0], self._source.context), self.name, first, files)
        return other._points.get(id, [])


def _is_typed(row: Row) -> bool:
    entry: NewEntry = row.entry
    is_users = entry.type == "input" and kind_of(entry.data) == "user" and not row.is_echo
    return (
        is_users and not entry.id and injected.is_prompt(entry.data, {"imported": "", **entry.meta})
    )


def _is_copy(row: Row, original: Row) -> bool:
    if row.entry.type == "import/source":
        return original.entry.type == row.entry.type
    return (row.gist, row.entry.meta.get("usage")) == (
        original.gist,
        original.entry.meta.get("usage"),
    )
