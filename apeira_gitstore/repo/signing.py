"""Signing as `git commit -S` does, from the same settings."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack

from apeira import SessionError
from apeira_gitstore.repo.objects import Signer


def signer_for(setting: Callable[..., str | None], committer: str) -> Signer:
    """Build the function that signs a commit. `setting` looks up a value in Git's config."""
    from dulwich import signature  # Imported late, since few programs sign.

    gpg_format = setting("gpg", "format") or "openpgp"
    key = setting("user", "signingkey")
    program = setting("gpg", gpg_format, "program")

    def with_gpg(content: bytes) -> bytes:
        command = program or setting("gpg", "program") or "gpg"
        return signature.GPGCliSignatureVendor(command).sign(content, key or committer)

    def with_ssh(content: bytes) -> bytes:
        vendor = signature.SSHCliSignatureVendor(program or "ssh-keygen")
        with ExitStack() as held:
            path = os.path.expanduser(key) if key else key
            if key and key.startswith(("key::", "ssh-")):  # A public key, for the SSH agent.
                file = held.enter_context(tempfile.NamedTemporaryFile("w", buffering=1))
                print(key.removeprefix("key::"), file=file)
                path = file.name
            return vendor.sign(content, path)

    def sign(content: bytes) -> bytes:
        try:
            method = {"openpgp": with_gpg, "ssh": with_ssh}[gpg_format]
            return method(content)
        except subprocess.CalledProcessError as error:
            reason = error.stderr.decode(errors="replace").strip().split("\n")[-1]
        except (KeyError, ValueError):
            reason = "gpg.format must be openpgp or ssh, and ssh needs user.signingkey"
        except FileNotFoundError as error:
            reason = f"{error.filename} is not installed"
        raise SessionError(
            "storage",
            f"Cannot sign, so nothing was written: {reason}. Make `git commit -S` work first.",
        )

    return sign
