"""The viewer on a heavy user's history: served to a browser, and written as a file."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import corpus
from bench import Row, alternating, command, timed
from rows import APEIRA

FEW, MANY = 20, 3000

# Run by a small process, since a child's peak counts from the size of the one that started it.
PEAK_OF_A_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def write_short_sessions(folder, amount):
    """Sessions of one exchange each, over the year before the corpus begins."""
    for number in range(amount):
        began = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=360 * number / amount)
        about = {
            "sessionId": f"short-{number}",
            "cwd": f"/home/dev/project{number % 12}",
            "timestamp": began.isoformat(),
        }
        prompt = {"role": "user", "content": f"Explain the function number {number}."}
        reply = {"role": "assistant", "content": "It returns.", "model": "claude-sonnet-4-5"}
        reply |= {"id": f"m{number}", "usage": {"input_tokens": 9000, "output_tokens": 200}}
        lines = [
            {"type": "user", "uuid": f"q{number}", "parentUuid": None, "message": prompt},
            {
                "type": "assistant",
                "uuid": f"a{number}",
                "parentUuid": f"q{number}",
                "message": reply,
            },
        ]
        text = "".join(json.dumps(each | about) + "\n" for each in lines)
        (folder / f"short-{number}.jsonl").write_text(text)


async def store_of(bench, full, short=0):
    """A store of the corpus's first sessions, and some short ones."""
    corpus.main(files := bench.place(), full)
    write_short_sessions(files, short)
    await command(APEIRA, "-C", store := bench.place(), "import", files)
    shutil.rmtree(files)
    return store


@contextmanager
def served(store):
    words = [APEIRA, "-C", store, "view", "--port", "0", "--no-open"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


async def live_viewer(bench):
    from playwright.async_api import async_playwright

    stores = {"few": await store_of(bench, FEW), "many": await store_of(bench, FEW, MANY - FEW)}
    listed = json.loads(subprocess.check_output([APEIRA, "-C", stores["few"], "ls", "--json"]))
    by_length = sorted(listed, key=lambda each: each["entries"])
    shortest, longest = by_length[0]["conversation"], by_length[-1]["conversation"]

    async def opening(browser, url, selector):
        async def work():
            await page.goto(url, wait_until="commit")
            await page.wait_for_function("(each) => document.querySelector(each)", arg=selector)

        page = await browser.new_page()
        took = await timed(work())
        await page.wait_for_load_state("networkidle")  # The next one has the server to itself.
        await page.close()
        return took

    with ExitStack() as servers:
        urls = {size: servers.enter_context(served(each)) for size, each in stores.items()}
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for work, fields, selector, limit in [
                ("shows its list", "", ".row", 2),
                ("shows its shortest full session", f"#c={shortest}", ".entry", 2),
                ("shows its longest session", f"#c={longest}", ".entry", 2),
                ("shows its overview", "#view=overview", ".bar", None),
                ("shows a search's results", "#q=function", ".snippet", None),
            ]:
                measures = {
                    size: partial(opening, browser, url + fields, selector)
                    for size, url in urls.items()
                }
                took = await alternating(9, **measures)
                work = f"The live page of {MANY:,} sessions {work}"
                yield Row(work, took["many"], f"of {FEW}", took["few"], limit)
            await browser.close()


async def viewer_file(bench):
    seconds, peaks = {}, {}
    for size in (100, 300):
        store = await store_of(bench, size)
        words = [APEIRA, "-C", store, "view", "--no-open", "-o", bench.place()]
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", PEAK_OF_A_COMMAND, *words])
        seconds[size], peaks[size] = [time.perf_counter() - start], [float(peak)]
    yield Row("`view -o` of 300 sessions", seconds[300], "of 100", seconds[100], None, "s")
    yield Row("Its largest process", peaks[300], "of 100", peaks[100], 1.5, "MB")


GROUPS = [live_viewer, viewer_file]
