"""A storage in one JSON Lines file, in the format of the TypeScript Apeira."""

import asyncio
import codecs
import logging
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import orjson

from apeira.core import disk
from apeira.core.errors import SessionError
from apeira.core.records import Record
from apeira.core.values import parse_json
from apeira.storage.log import Extension, Log, LogLine, LogLines, T
from apeira.storage.protocols import AgentStorage

logger = logging.getLogger("apeira")


def jsonl(path: str | os.PathLike[str]) -> AgentStorage:
    """Open a durable storage in the JSON Lines file at `path`, which the first append creates."""
    return JsonLinesLog(Path(path).expanduser().absolute())


class JsonLinesLog(Log):
    """A `Log` in a file that several processes may share. Only its new lines are parsed."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._lock = threading.Lock()
        self._reset_cache()

    async def inspect(self, look: Callable[[LogLines], T]) -> T:
        return await self._in_thread(lambda: self._inspect(look))

    async def extend(self, decide: Extension[T]) -> T:
        return await self._in_thread(lambda: self._extend(decide))

    async def clear(self) -> None:
        await self._in_thread(self._clear)

    async def claim(self, name: str) -> Callable[[], None] | None:
        return await self._in_thread(lambda: disk.claim(Path(f"{self._path}.turn"), name))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            with self._lock, disk.storage_errors(self._path):
                return work()

        return await asyncio.to_thread(guarded)

    def _inspect(self, look: Callable[[LogLines], T]) -> T:
        if self._path.exists():
            with disk.locked(self._path, os.O_RDONLY) as descriptor:
                self._refresh(descriptor)
        else:
            self._reset_cache()
        return look(self._lines)

    def _extend(self, decide: Extension[T]) -> T:
        disk.make_folders(self._path.parent)
        with disk.locked(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND) as descriptor:
            self._refresh(descriptor)
            lines, result = decide(self._lines)
            if lines:
                self._write(descriptor, lines)
                self._read_new_lines(descriptor)
            return result

    def _clear(self) -> None:
        if self._path.exists():
            with disk.locked(self._path, os.O_RDWR) as descriptor:
                self._refresh(descriptor)  # Refuses to empty a file that is not a log.
                os.ftruncate(descriptor, 0)
                disk.sync(descriptor)
        self._reset_cache()

    def _reset_cache(self) -> None:
        self._lines = LogLines()
        self._end = 0  # Where the last whole line ends.
        self._checksum = 0  # Of the file up to `_end`, to tell an append from an edit.
        self._torn = b""
        self._stamp: object = None  # Of the file as it was last read.

    def _refresh(self, descriptor: int) -> None:
        if disk.stamp(os.fstat(descriptor)) == self._stamp:
            return
        if zlib.crc32(os.pread(descriptor, self._end, 0)) != self._checksum:
            self._reset_cache()
        self._read_new_lines(descriptor)

    def _read_new_lines(self, descriptor: int) -> None:
        stamp = disk.stamp(os.fstat(descriptor))
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(self._end)
            self._read_lines(file)
        self._stamp = stamp

    def _read_lines(self, file: BinaryIO) -> None:
        self._torn = b""
        for raw in file:
            text = raw.removeprefix(codecs.BOM_UTF8).strip()
            try:
                if text:
                    fields = parse_json(text)
                    self._lines.add([LogLine(Record.from_json(fields), fields.get("parentId"))])
            except SessionError as error:
                raise self._corrupt(file, str(error)) from None
            except ValueError as error:
                if not _is_torn(text, error, file):
                    raise self._corrupt(file, "It is not one JSON value.") from None
                self._torn = raw
                logger.warning(
                    "Line %d of %s is cut short and was skipped. "
                    "The next append moves it to %s.torn.",
                    self._line_number(file),
                    self._path,
                    self._path.name,
                )
                return
            self._end += len(raw)
            self._checksum = zlib.crc32(raw, self._checksum)

    def _write(self, descriptor: int, lines: Sequence[LogLine]) -> None:
        if self._torn:
            with open(f"{self._path}.torn", "ab", opener=_open_private) as aside:
                aside.write(self._torn.rstrip() + b"\n")
            os.ftruncate(descriptor, self._end)
        lacks_newline = self._end > 0 and os.pread(descriptor, 1, self._end - 1) != b"\n"
        start = b"\n" if lacks_newline else b""
        try:
            with open(descriptor, "ab", closefd=False) as file:
                file.write(start + b"".join(map(encode_line, lines)))
            disk.sync(descriptor)
            if not self._lines:
                disk.sync_folder(self._path.parent)
        except OSError:
            os.ftruncate(descriptor, self._end)
            raise

    def _line_number(self, file: BinaryIO) -> int:
        file.seek(0)
        return file.read(self._end).count(b"\n") + 1

    def _corrupt(self, file: BinaryIO, problem: str) -> SessionError:
        return SessionError(
            "corrupt",
            f"Line {self._line_number(file)} of {self._path} is not an entry. {problem} "
            "Fix or remove that line.",
        )


def _is_torn(text: bytes, error: ValueError, rest: BinaryIO) -> bool:
    """Whether a line that is not JSON is what an interrupted write leaves at the end of a file."""
    if str(error).startswith("Extra data"):  # It has a whole value, so it was not cut short.
        return False
    # After a power cut, a file can end in zero bytes.
    return text.startswith((b"{", b"\0")) and not rest.read().strip()


def encode_line(line: LogLine) -> bytes:
    fields = line.record.to_json()
    if line.parent_id is not None:
        fields["parentId"] = line.parent_id
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
