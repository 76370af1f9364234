"""A transcript file that is being read, and what its reader has to say about it."""

import codecs
import json
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from zstandard import ZstdError

from apeira import SessionError
from apeira_gitstore.sources.common import json_files

T = TypeVar("T")

Line = dict[str, Any]

_SAMPLE_SIZE = 50
_MISSHAPEN = (IndexError, TypeError, AttributeError, OverflowError)
_UNREADABLE = (ValueError, SessionError, zipfile.BadZipFile, zlib.error, ZstdError, RuntimeError)


class NeedsWholeFile(Exception):
    """What was added to a file cannot be understood without its earlier lines."""


@dataclass
class ImportContext:
    """What the readers of one import share.

    `stored_name` finds the name of a stored conversation by its end. `sessions` has the
    conversation of each session that has been read.
    """

    files: Set[Path] = frozenset()
    stored_name: Callable[[str], str | None] = lambda name: None
    sessions: dict[str, str] = field(default_factory=dict)
    _remembered: dict[object, Any] = field(default_factory=dict)

    def once(self, look: Callable[[Path], T], path: Path) -> T:
        """Return `look(path)`, computing it once in this import."""
        if (look, path) not in self._remembered:
            self._remembered[look, path] = look(path)
        found: T = self._remembered[look, path]
        return found


@dataclass
class SourceFile:
    """A file to read, and the outcome.

    `left_out` counts, by kind, what a person would miss, and `bookkeeping` the program's own
    records. `problems` lists the unreadable parts. `bookmark` is where the last import says to
    read on from, and `next_bookmark` where the next one should. `folders` are those that the
    session has worked in. `sample` has the first objects that were read, for `lookalikes`.
    """

    path: Path
    context: ImportContext = field(default_factory=ImportContext)
    on_read: Callable[[int], None] = lambda offset: None
    bookmark: dict[str, Any] | None = None
    next_bookmark: dict[str, Any] | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    bookkeeping: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    sample: list[Line] = field(default_factory=list, init=False)
    _offsets: dict[int, int] = field(default_factory=dict, init=False)

    def sibling(self, path: Path) -> "SourceFile":
        """Return a source for another file of the same session, which reports to this one."""
        return replace(self, path=path, bookmark=None)

    def set_bookmark(self, number: int, **state: object) -> None:
        """Have the next import start at a line that has been read, with the reader's state."""
        self.next_bookmark = {"line": number, "offset": self._offsets[number], **state}

    def lines(self, fits: Callable[[Line], bool]) -> Generator[tuple[int, Line], None, None]:
        """Yield each object of a JSON Lines file, with its line number.

        Of a broken line, yield the whole objects in it that `fits` accepts.
        """
        start = self.bookmark or {"line": 1, "offset": 0}
        offset = start["offset"]
        with self.reporting("The rest of the file"):
            for number, line in enumerate(json_files.lines(self.path, offset), start["line"]):
                self._offsets[number] = offset
                offset += len(line)
                self.on_read(offset)
                for each in self._objects(number, line, fits):
                    self._add_to_sample(each)
                    yield number, each

    def first_line(self, fits: Callable[[Line], bool]) -> Line:
        with closing(SourceFile(self.path).lines(fits)) as lines:
            return next((line for _, line in lines if fits(line)), {})

    def values(self) -> Generator[Any, None, None]:
        """Yield the items of a JSON list, or lone objects, from the file or an export's zip."""
        with self.reporting("The rest of the file"):
            for value, offset in json_files.values(self.path):
                self._add_to_sample(value)
                yield value
                self.on_read(offset)

    def objects(self, fits: Callable[[Line], bool]) -> Iterator[tuple[str, Any]]:
        """Yield the values of a file in either JSON or JSON Lines, each with its place."""
        if json_files.is_one_document(self.path):
            return ((f"Item {number}", each) for number, each in enumerate(self.values(), 1))
        return ((f"Line {number}", each) for number, each in self.lines(fits))

    def conversations(self, fits: Callable[[Line], bool], read: Callable[[Line], T]) -> Iterator[T]:
        """Read each conversation of a chat service's export."""
        for number, fields in enumerate(self.values(), 1):
            if not (isinstance(fields, dict) and fits(fields)):
                self.left_out["item that is no conversation"] += 1
                continue
            found = []
            with self.reporting(f"Conversation {number}"):
                found.append(read(fields))
            yield from found

    @contextmanager
    def reporting(self, place: str) -> Iterator[None]:
        """Record an error in one part of the file in `problems`, so the import can go on."""
        try:
            yield
        except (OSError, KeyError, *_UNREADABLE, *_MISSHAPEN) as error:
            self.problems.append(f"{place} was skipped: {reason_for(error)}.")

    def _add_to_sample(self, value: object) -> None:
        if len(self.sample) < _SAMPLE_SIZE and isinstance(value, dict):
            self.sample.append(value)

    def _objects(self, number: int, line: bytes, fits: Callable[[Line], bool]) -> list[Line]:
        # A power cut can leave NULs where a write never arrived.
        text = line.removeprefix(codecs.BOM_UTF8).strip(b"\0 \t\r\n")
        try:
            return [json_files.parse_object(text)] if text else []
        except ValueError as error:
            whole, has_debris = json_files.objects_among_debris(text, fits)
            if not (whole or line.endswith(b"\n")) and json_files.is_cut_short(error):
                self.left_out["last line that is not finished"] += 1
            elif has_debris or not whole:
                place = f"Part of line {number}" if whole else f"Line {number}"
                self.problems.append(f"{place} was skipped: {reason_for(error)}.")
            return whole


def reason_for(error: Exception) -> str:
    """Say what is wrong with a part of a file, in words that need no Python."""
    match error:
        case UnicodeDecodeError():
            return "it is not UTF-8"
        case json.JSONDecodeError():
            fault = error.msg.lower().removesuffix(" at").removesuffix(" starting")
            return f"it is not JSON ({fault})"
        case KeyError():
            return f'it has no "{error.args[0]}"'
        case OSError():
            return str(error.strerror or error).lower()
        case RecursionError():
            return "it is nested too deeply"
        case ZstdError() | zlib.error():
            return "its compressed data is damaged"
        case _ if isinstance(error, _MISSHAPEN):
            return "one of its fields has the wrong type"
    return str(error).rstrip(".")


def count_of(value: object) -> int:
    """Read a number of tokens."""
    if type(value) is int and abs(value) < 2**63:
        return value
    if not isinstance(value, int | float | None) or not math.isfinite(value or 0):
        raise ValueError("a count of tokens in it is not a number")
    return int(value or 0)


def text_in(fields: Line, key: str) -> str | None:
    """Return a field if it is a text, and not an empty one."""
    value = fields.get(key)
    return value if value and isinstance(value, str) else None
