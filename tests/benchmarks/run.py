"""Measure Apeira against the SQLite stores, and print a Markdown table."""

import argparse
import asyncio
import compileall
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path

import framework_rows
import replica_rows
import rows
import server_rows
import viewer_rows
from bench import Bench, p99
from chart import draw

GROUPS = server_rows.GROUPS + rows.GROUPS + framework_rows.GROUPS + replica_rows.GROUPS
GROUPS += viewer_rows.GROUPS


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(samples, unit):
    tail = f" ({number(p99(samples))})" if samples[1:] and unit == "ms" else ""
    return f"{number(statistics.median(samples))}{tail} {unit}".rstrip()


def line(row):
    target = f"{row.limit:.2g}" + ", **missed**" * row.is_missed if row.limit else ""
    cells = (cell(row.ours, row.unit), row.against, cell(row.theirs, row.unit), number(row.ratio))
    return f"| {' | '.join([row.work, *cells, target])} |"


async def measure(group, folder):
    (bench := Bench(folder)).clear_scratch()
    table = []
    async for row in group(bench):
        print(line(row), flush=True)
        table.append(row)
    return table


def run_group(group, folder):
    return asyncio.run(measure(group, folder))


def main(groups, folder, chart):
    print(
        "| Work | Apeira | Against | That | Ratio | Target |\n|---|--:|---|--:|--:|--:|", flush=True
    )
    for package in ("apeira", "apeira_gitstore"):  # As an installer does.
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    chosen = [group for group in GROUPS if not groups or group.__name__ in groups]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:  # No group inherits a heap.
        table = [row for rows in fresh.map(run_group, chosen, repeat(folder)) for row in rows]
    if chart:
        draw(table, chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(g.__name__ for g in GROUPS)}")
    parser.add_argument(
        "--folder", type=Path, help="where to work, and keep histories for the next run"
    )
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.groups, (options.folder or Path(temporary)).absolute(), options.chart)
