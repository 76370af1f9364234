"""Type into a program once its screen shows a text: `COMMAND SHOWN PROMPT`."""

import sys
import time

import pexpect

command, shown, prompt = sys.argv[1:]
program = pexpect.spawn(command, dimensions=(50, 120), encoding="utf-8", codec_errors="replace")


def wait_for(text, seconds=25):
    """Answer the program's questions about the cursor and about a new model meanwhile."""
    while (found := program.expect_exact([text, "\x1b[6n", "Try new model"], seconds)) != 0:
        time.sleep(0.5 * (found - 1))
        program.send("\x1b[1;1R" if found == 1 else "\r")


wait_for(shown)
time.sleep(2)
program.send(prompt)
time.sleep(1)  # Or Enter counts as part of a paste.
program.send("\r")
wait_for("Mock")
program.expect(pexpect.TIMEOUT, timeout=3)
program.close(force=True)
