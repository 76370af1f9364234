"""Streaming JSON values from a transcript file."""

import codecs
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from apeira import ApeiraError, SessionError
from apeira.backend import parse_json

MAX_BYTES = 2**30

_IN_AN_EXPORT = re.compile(r"(.*/)?conversations(-\d+)?\.json")
_NEXT_VALUE = re.compile(r"[^\s,]")
_CHUNK = 2**20


@dataclass
class Source:
    """A transcript file that is being read.

    `left_out` counts, by kind, what has no equivalent here. `problems` lists unreadable parts.
    """

    path: Path
    on_read: Callable[[float], None] = lambda share: None
    left_out: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def lines(self) -> Generator[tuple[int, dict[str, Any]], None, None]:
        """Yield each object of a JSON Lines file, with its line number."""
        size = _checked_size(self.path, self.path.stat().st_size)
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                fields = None
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    with self.reporting(f"Line {number}"):
                        fields = _object(parse_json(text.decode(errors="surrogatepass")))
                if fields is not None:
                    yield number, fields
                self.on_read(file.tell() / size)

    def values(self) -> Generator[Any, None, None]:
        """Yield the items of a JSON list, or a lone object, from the file or an export's zip."""
        with self.reporting("The rest of the file"):
            if not is_zip(self.path):
                size = _checked_size(self.path, self.path.stat().st_size)
                with self.path.open("rb") as file:
                    for value in _values(file):
                        yield value
                        self.on_read(file.tell() / size)
                return
            with zipfile.ZipFile(self.path) as archive:
                members = [m for m in archive.infolist() if _IN_AN_EXPORT.fullmatch(m.filename)]
                size, done = _checked_size(self.path, sum(each.file_size for each in members)), 0
                for member in members:
                    with archive.open(member) as packed:
                        for value in _values(packed):
                            yield value
                            self.on_read((done + packed.tell()) / size)
                    done += member.file_size

    @contextmanager
    def reporting(self, place: str) -> Iterator[None]:
        """Record an error in one part of the file in `problems`, so the import can go on."""
        try:
            yield
        except UnicodeDecodeError:
            self.problems.append(f"{place} was skipped: it is not UTF-8.")
        except json.JSONDecodeError as error:
            self.problems.append(f"{place} was skipped: it is not JSON ({_fault(error)}).")
        except (ValueError, SessionError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            self.problems.append(f"{place} was skipped: {str(error).rstrip('.')}.")
        except (LookupError, TypeError, AttributeError, OverflowError) as error:
            self.problems.append(f"{place} was skipped: it is malformed ({error!r}).")


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _values(file: IO[bytes]) -> Iterator[Any]:
    with io.TextIOWrapper(file, "utf-8-sig", errors="surrogatepass", newline="") as text:
        decoder, buffer = json.JSONDecoder(), text.read(_CHUNK).lstrip()
        is_list = buffer.startswith("[")
        at = int(is_list)
        while True:
            at = found.start() if (found := _NEXT_VALUE.search(buffer, at)) else len(buffer)
            if is_list and buffer.startswith("]", at):
                return
            try:
                value, at = decoder.raw_decode(buffer, at)
            except json.JSONDecodeError:
                if more := text.read(max(_CHUNK, len(buffer) - at)):  # Doubling keeps it linear.
                    buffer, at = buffer[at:] + more, 0
                    continue
                if is_list or at < len(buffer):
                    raise
                return
            yield value


def _fault(error: json.JSONDecodeError) -> str:
    return error.msg.lower().removesuffix(" at").removesuffix(" starting")


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def _checked_size(path: Path, size: int) -> int:
    if size > MAX_BYTES:
        raise ApeiraError(f"{path} holds over 1 GiB of text. Split it, and import the parts.")
    return size or 1
