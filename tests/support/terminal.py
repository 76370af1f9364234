"""Type into a program once its screen shows a text: `COMMAND SHOWN PROMPT [AWAITED]`."""

import sys
import time

import pexpect

command, shown, prompt, *awaited = sys.argv[1:]
program = pexpect.spawn(command, dimensions=(50, 120), encoding="utf-8", codec_errors="replace")


ANSWERS = {"\x1b[6n": "\x1b[1;1R", "Try new model": "\r", "id=startup/hooks": "2\r"}


def wait_for(text, seconds=25):
    """Answer the program's questions about the cursor, a new model and a new hook meanwhile."""
    while found := program.expect_exact([text, *ANSWERS], seconds):
        time.sleep(0.5 * (found > 1))
        program.send(list(ANSWERS.values())[found - 1])


wait_for(shown)
time.sleep(2)
program.send(prompt)
time.sleep(1)  # Or Enter counts as part of a paste.
program.send("\r")
for each in ("Mock", *awaited):
    wait_for(each)
program.expect(pexpect.TIMEOUT, timeout=3)
program.close(force=True)
