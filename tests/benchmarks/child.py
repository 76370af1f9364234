"""Work that must start in a new process: `child.py KIND PATH [NAMESPACE]`.

It reads, or with a namespace appends, and prints what that cost after the imports.
"""

import asyncio
import json
import os
import re
import sys
import time
from pathlib import Path

import contestants


def memory(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


async def main(kind, path, *namespace):
    kind.load()
    items = contestants.messages(2)
    before, start = memory("VmRSS"), time.perf_counter()
    store = kind(Path(path), *namespace)
    read = await (store.add(items) if namespace else store.read())
    cost = {"seconds": time.perf_counter() - start, "memory": memory("VmHWM") - before}
    cost |= {"entries": len(read or ()), "descriptors": len(os.listdir("/proc/self/fd"))}
    await store.close()
    print(json.dumps(cost))


asyncio.run(main(getattr(contestants, sys.argv[1]), *sys.argv[2:]))
