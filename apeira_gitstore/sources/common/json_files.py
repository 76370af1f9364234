"""Streaming JSON from plain files, Zstandard files and the zips of exports."""

import codecs
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import zstandard

from apeira.backend import parse_json

MAX_BYTES = 2**30

_IN_AN_EXPORT = re.compile(r"(.*/)?conversations(-\d+)?\.json")
_NEXT_VALUE = re.compile(r"[^\s,]")
_CHUNK = 2**20
_MOST_FALSE_STARTS = 50


def lines(path: Path, offset: int = 0) -> Iterator[bytes]:
    with _open(path) as file:
        if offset:
            file.seek(offset)
        while line := file.readline(MAX_BYTES + 1 - offset):
            offset += len(line)
            _check_size(offset)
            yield line


def values(path: Path) -> Iterator[tuple[Any, int]]:
    """Yield the items of a list, or lone objects, each with how much of the file has been read."""
    with path.open("rb") as file:
        for member in _exports_in(file, may_nest=True) if is_zip(path) else [_open(path)]:
            yield from ((value, file.tell() or member.tell()) for value in _values(member))


def check_readable(path: Path) -> None:
    if not is_zip(path):  # Most of an export's zip is images, which are not read.
        _check_size(path.stat().st_size)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def is_one_document(path: Path) -> bool:
    """Whether a file is a zip, a list or an indented object, as opposed to JSON Lines."""
    if is_zip(path):
        return True
    with _open(path) as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8)
    return bool(re.match(rb"\s*(\[|\{[ \t]*[\r\n])", start))


def parse_object(line: bytes) -> dict[str, Any]:
    # Given bytes that begin otherwise, the parser could take them for UTF-16.
    source = line if line.startswith(b'{"') else line.decode(errors="surrogatepass")
    value = parse_json(source)
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def is_cut_short(error: ValueError) -> bool:
    """Whether a line failed to parse only because it ends too soon."""
    if isinstance(error, json.JSONDecodeError):
        rest = error.doc[error.pos :]
        is_in_a_token = error.msg.startswith("Unterminated") or re.fullmatch(r"[\\\w.+-]*\"?", rest)
        return error.doc.startswith("{") and bool(is_in_a_token)
    return isinstance(error, UnicodeDecodeError) and error.end == len(error.object)


def objects_among_debris(
    line: bytes, fits: Callable[[dict[str, Any]], bool]
) -> tuple[list[dict[str, Any]], bool]:
    """Find the whole lines that a crash joined to a torn one, and say if more is there."""
    text = line.decode(errors="surrogateescape")
    found, at, used, false_starts = [], 0, 0, 0
    while (start := text.find('{"', at)) >= 0 and false_starts < _MOST_FALSE_STARTS:
        try:
            value, at = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            at, false_starts = start + 1, false_starts + 1
            continue
        is_at_an_end = start == used or at == len(text)
        if is_at_an_end and fits(value) and not re.search("[\udc80-\udcff]", text[start:at]):
            found.append(value)
            used = at if start == used else used
    return found, used < len(text)


def _open(path: Path) -> IO[bytes]:
    _check_size(path.stat().st_size)
    if path.suffix != ".zst":
        return path.open("rb")
    unpacking = zstandard.ZstdDecompressor().stream_reader(path.open("rb"), read_across_frames=True)
    return io.BufferedReader(unpacking)


def _exports_in(file: IO[bytes], *, may_nest: bool) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive:
        members = [each for each in archive.infolist() if _IN_AN_EXPORT.fullmatch(each.filename)]
        _check_size(sum(each.file_size for each in members))
        yield from map(archive.open, members)
        if members or not may_nest:
            return
        # OpenAI's Privacy Portal wraps the export in another zip.
        for name in archive.namelist():
            if name.endswith(".zip") and not name.startswith("__MACOSX/"):
                with archive.open(name) as inner:
                    yield from _exports_in(inner, may_nest=False)


def _values(file: IO[bytes]) -> Iterator[Any]:
    with io.TextIOWrapper(file, "utf-8-sig", errors="surrogatepass", newline="") as text:
        decoder, buffer = json.JSONDecoder(), text.read(_CHUNK).lstrip()
        is_list = buffer.startswith("[")
        at = int(is_list)
        while True:
            found = _NEXT_VALUE.search(buffer, at)
            at = found.start() if found else len(buffer)
            if is_list and buffer.startswith("]", at):
                return
            try:
                value, at = decoder.raw_decode(buffer, at)
            except json.JSONDecodeError:
                more = text.read(max(_CHUNK, len(buffer) - at))  # Doubling keeps it linear.
                if more:
                    _check_size(file.tell())
                    buffer, at = buffer[at:] + more, 0
                    continue
                if is_list or at < len(buffer):
                    raise
                return
            yield value


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError("it holds over 1 GiB of text. Split it, and import the parts")
