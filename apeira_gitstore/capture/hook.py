"""The script that a coding agent runs after each turn: it starts a capture and returns at once.

The agent waits for it, so it runs with `python -I -S` and imports nothing of Apeira's.
"""

import os
import sys

if __name__ == "__main__":
    os.chdir("/")
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", "apeira_gitstore", "capture", "--after-turn", sys.argv[1]],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)],
        setsid=True,  # So that it outlives the agent.
    )
    if not sys.argv[2:]:  # The event comes on standard input, and its writer may fail if unread.
        sys.stdin.buffer.read()
