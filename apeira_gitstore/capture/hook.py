"""The script that starts a capture after each turn of a coding agent, and returns at once.

The agent waits for it, so it runs with `python -I -S` and imports nothing of Apeira's.
"""

import os
import sys

if __name__ == "__main__":
    settings = sys.argv[1]
    trouble_flag = os.path.join(os.path.dirname(settings), "capture-trouble")
    capture = [sys.executable, "-P", "-m", "apeira_gitstore", "capture", "--after-turn", settings]
    os.chdir("/")
    os.posix_spawn(
        "/bin/sh",
        # The shell raises the flag if the capture dies, or cannot even start.
        ["sh", "-c", '"$@" || : >"$0"', trouble_flag, *capture],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)],
        setsid=True,  # So that it outlives the agent.
    )
