"""Measure Apeira against the SQLite stores, and print a Markdown table."""

import argparse
import asyncio
import compileall
import statistics
import tempfile
from importlib.util import find_spec
from pathlib import Path

import rows
import server_rows
from bench import Bench, p99
from chart import draw

GROUPS = server_rows.GROUPS + rows.GROUPS


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(samples, unit):
    tail = f" ({number(p99(samples))})" if samples[1:] and unit == "ms" else ""
    return f"{number(statistics.median(samples))}{tail} {unit}".rstrip()


def line(row):
    target = f"{row.limit:.2g}" + ", **missed**" * row.is_missed if row.limit else ""
    cells = (cell(row.ours, row.unit), row.against, cell(row.theirs, row.unit), number(row.ratio))
    return f"| {' | '.join([row.work, *cells, target])} |"


async def main(groups, folder, chart):
    print("| Work | Apeira | Against | That | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
    for package in ("apeira", "apeira_gitstore"):  # As an installer does.
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    bench, table = Bench(folder), []
    for group in GROUPS:
        if not groups or group.__name__ in groups:
            bench.clear_scratch()
            async for row in group(bench):
                print(line(row), flush=True)
                table.append(row)
    if chart:
        draw(table, chart)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", help=f"any of {', '.join(g.__name__ for g in GROUPS)}")
parser.add_argument(
    "--folder", type=Path, help="where to work, and keep histories for the next run"
)
parser.add_argument("--chart", type=Path, help="write an SVG chart here")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(options.groups, (options.folder or Path(temporary)).absolute(), options.chart))
