"""Running a store's method in a process that is killed at a chosen point."""

import asyncio
import multiprocessing
import os
import signal
import sys
from itertools import count

from apeira_gitstore import SyncError, git_storage

_STEPS = {"os.rename", "os.remove", "os.link", "subprocess.Popen"}
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__])


def is_killed(step, path, method, *args, **options):
    """Kill it before its `step`th change to a file or run of Git. False if it finished first."""
    process = _processes.Process(
        target=_run, args=(dict(os.environ), step, path, method, args, options)
    )
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run(environment, step, path, method, args, options):
    os.environ.update(environment)
    steps = count()

    def at_each_step(event, _):
        if event in _STEPS and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(at_each_step)
    try:
        asyncio.run(getattr(git_storage(path), method)(*args, **options))
    except SyncError as error:
        if error.code != "conflict":  # A branch that is held back.
            raise
