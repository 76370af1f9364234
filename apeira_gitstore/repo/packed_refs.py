"""The `packed-refs` file, searched rather than parsed, since it may list thousands of refs."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path

from apeira.backend import disk, fold_case

_HEADER = b"# pack-refs with: sorted \n"
_LINE = re.compile(rb"(?m)^(\w+ (.+)\n(?:\^\w+\n)?)")  # A ref, and what its tag points to.


class PackedRefs:
    """A snapshot of the file's content. `stamp` identifies the version that was read."""

    def __init__(self, content: bytes, stamp: object = None) -> None:
        self.content = content
        self.stamp = stamp
        self._is_sorted = b" sorted " in content[: content.find(b"\n")]

    def current(self, path: Path) -> "PackedRefs":
        """Return this snapshot, or a new one if the file has changed."""
        try:
            if disk.stamp(os.stat(path)) == self.stamp:
                return self
            with path.open("rb") as file:
                return PackedRefs(file.read(), disk.stamp(os.fstat(file.fileno())))
        except FileNotFoundError:
            return PackedRefs(b"")

    def get(self, name: str) -> bytes | None:
        wanted = os.fsencode(name)
        at = self.content.find(b" %b\n" % wanted, *self._range(wanted, wanted + b"\0"))
        if at < 0:
            return None
        line_start = self.content.rfind(b"\n", 0, at) + 1
        return self.content[line_start:at]

    def names(self, prefix: str) -> list[str]:
        """List the refs that start with `prefix`, with the prefix removed."""
        wanted = os.fsencode(prefix)
        pattern = re.compile(b" %b(.*)" % re.escape(wanted))
        found = pattern.findall(self.content, *self._range(wanted, wanted + b"\xff"))
        return list(map(os.fsdecode, found))

    def children(self, prefix: str) -> list[str]:
        """List the refs that are directly in a folder."""
        wanted = os.fsencode(prefix)
        pattern = re.compile(b" %b([^/\n]++)\n" % re.escape(wanted))
        found = pattern.findall(self.content, *self._range(wanted, wanted + b"\xff"))
        return list(map(os.fsdecode, found))

    def some_names(self, prefix: str, count: int) -> list[str]:
        """List up to `count` of the refs that start with `prefix`, with the prefix removed."""
        wanted = os.fsencode(prefix)
        pattern = re.compile(b" %b(.*)" % re.escape(wanted))
        found = pattern.finditer(self.content, *self._range(wanted, wanted + b"\xff"))
        return [os.fsdecode(each[1]) for each in islice(found, count)]

    def tips(self, prefix: str) -> dict[str, bytes]:
        """Map the refs that start with `prefix`, with the prefix removed, to their values."""
        wanted = os.fsencode(prefix)
        start, end = self._range(wanted, wanted + b"\xff")
        pattern = re.compile(rb"(?m)^([0-9a-f]{40}) %b(.*)" % re.escape(wanted))
        found = pattern.findall(self.content, start, end)
        if not found:
            return {}
        values, names = zip(*found, strict=True)
        return dict(zip(os.fsdecode(b"\n".join(names)).split("\n"), values, strict=True))

    def folders(self, prefix: str) -> set[str]:
        """List the folders in the folder `prefix`, without reading all of their refs."""
        wanted = os.fsencode(prefix)
        pattern = re.compile(b" %b([^/\n]+)/" % re.escape(wanted))
        found: set[str] = set()
        at, end = self._range(wanted, wanted + b"\xff")
        while match := pattern.search(self.content, at, end):
            found.add(os.fsdecode(match[1]))
            past = wanted + match[1] + b"0"  # The character after "/".
            at = max(match.end(), self._range(past, past)[0])
        return found

    def may_clash(self, heads: str, branch: str) -> bool:
        """Whether a new branch may clash with a packed ref.

        It may if a ref has the name of one of its folders, is inside it, or differs only in case.
        """
        for path in accumulate(branch.split("/"), "{}/{}".format):
            folded = f" {fold_case(heads + path)}"
            if f"{folded}\n" in self._folded:
                return True
            in_any_case = self._folded.count(f"{folded}/")
            if not in_any_case:
                break
            if path == branch:
                return True
            in_this_case = self.content.count(os.fsencode(f" {heads}{path}/"))
            if in_any_case != in_this_case:
                return True
        return False

    def changed(self, tips: Mapping[str, bytes | None]) -> bytes:
        """Return the file with these refs set to commits, or removed where the value is `None`."""
        lines = {name: line for line, name in _LINE.findall(self.content)}
        for name, tip in zip(map(os.fsencode, tips), tips.values(), strict=True):
            lines[name] = b"%b %b\n" % (tip, name) if tip else b""
        header = self.content[: self.content.find(b"\n") + 1] if self._is_sorted else _HEADER
        return b"".join([header, *map(lines.__getitem__, sorted(lines))])

    @cached_property
    def _folded(self) -> str:
        return fold_case(os.fsdecode(self.content))

    def _range(self, low: bytes, high: bytes) -> tuple[int, int]:
        """Bisect to a byte range that holds every name with `low <= name < high`."""
        content = self.content
        start, end = 0, len(content)
        while self._is_sorted and end - start > 4096:
            line = content.find(b"\n", content.find(b" refs/", (start + end) // 2)) + 1
            name = content[content.rfind(b" ", 0, line) + 1 : line - 1]
            if low <= name < high or not start < line < end:
                break
            if name < low:
                start = line
            else:
                end = line
        return start, end
