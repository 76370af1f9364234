"""The `pre-push` hook, which gives plain `git push` our check for credentials."""

import os
import shlex
import sys
from pathlib import Path

from apeira.backend import disk

SCANNED = "APEIRA_SCANNED"  # Set for our own pushes, which have been checked already.

# `-P` keeps the working tree, which a remote can fill, off Python's import path.
_SCRIPT = """\
#!/bin/sh
# Installed by Apeira: refuses a push that would publish a credential or what was erased.
[ -n "${scanned}" ] && exit 0
[ -x {python} ] && exec {python} -P -m apeira_gitstore pre-push "$@"
command -v apeira >/dev/null && exec apeira pre-push "$@"
echo "Cannot check this push for credentials: put apeira on the PATH, or pass --no-verify." >&2
exit 1
"""


def install_pre_push(git_dir: Path) -> bool:
    """Install the hook and return true, unless a `pre-push` hook exists already."""
    hook = git_dir / "hooks" / "pre-push"
    if os.path.lexists(hook):
        return False
    script = _SCRIPT.format(scanned=SCANNED, python=shlex.quote(sys.executable))
    disk.replace_durably(hook, os.fsencode(script), 0o755)
    return True
