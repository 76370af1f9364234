"""Histories to measure on, and ways to measure."""

import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from contestants import Apeira, messages


@dataclass
class Row:
    """Ours against a yardstick. `limit` is the target for the ratio of their medians."""

    work: str
    ours: list
    against: str
    theirs: list
    limit: float | None = None
    unit: str = "ms"
    more_is_better: bool = False

    @property
    def ratio(self):
        return statistics.median(self.ours) / statistics.median(self.theirs)

    @property
    def is_missed(self):
        if self.limit is None:
            return False
        return self.ratio < self.limit if self.more_is_better else self.ratio > self.limit


def p99(samples):
    return sorted(samples)[int(len(samples) * 0.99)]


class Bench:
    def __init__(self, folder):
        self._folder = folder
        self._numbers = count()

    def place(self):
        return self._folder / "scratch" / str(next(self._numbers))

    def clear_scratch(self):
        shutil.rmtree(self._folder / "scratch", ignore_errors=True)
        (self._folder / "scratch").mkdir(parents=True)

    async def history(self, kind, size, *, grown=True):
        """A copy of a history that was grown append by append, or else added at once."""
        original = self._folder / f"{kind.__name__}-{size}-{grown}"
        if not original.exists():
            store, batch = kind(draft := self.place()), 2 if grown else size
            for _ in range(size // batch):
                await store.add(messages(batch))
            await store.close()
            draft.rename(original)
        return self._copy_of(original)

    async def crowd(self, size):
        """A copy of a store of so many conversations, with two messages in each."""
        original = self._folder / f"crowd-{size}"
        if not original.exists():
            draft = self.place()
            for number in range(size):
                await (store := Apeira(draft, f"chat-{number}")).add(messages(2))
            await store.close()
            draft.rename(original)
        return self._copy_of(original)

    def _copy_of(self, original):
        copy = shutil.copytree(original, self.place())
        subprocess.run(["sync"], check=True)
        return copy


async def alternating(rounds, **contestants):
    """Each contestant's samples. They take turns in random order, to meet the same noise."""
    samples, order = {name: [] for name in contestants}, random.Random(0)
    for _ in range(rounds):
        for name, measure in order.sample([*contestants.items()], len(contestants)):
            samples[name].append(await measure())
    return samples


async def timed(work):
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def command(*args):
    """Its output is discarded."""
    subprocess.run(args, check=True, stdout=subprocess.DEVNULL)


async def in_new_process(kind, path, *namespace):
    child = Path(__file__).with_name("child.py")
    return json.loads(
        subprocess.check_output([sys.executable, child, kind.__name__, path, *namespace])
    )


def files_in(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def megabytes(folder):
    return sum(each.stat().st_size for each in files_in(folder)) / 1e6


def peak_megabytes(pid):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0
