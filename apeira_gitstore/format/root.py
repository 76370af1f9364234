"""The root commit of every history. Changing a byte here makes a new format version."""

from apeira import SessionError

VERSION_FILE = b".apeira-format"
FILES = {VERSION_FILE: b"1\n", b".gitattributes": b"* -text\n"}
MESSAGE = "Start conversation history\n"
NAME = "Apeira"
EMAIL = "apeira@apeira.invalid"
TIME = 946_684_800  # 2000-01-01, UTC.
COMMIT = b"1e96ccc258837a7dd1567cf00d3a8c45078bb1b6"


def check_version(content: bytes) -> None:
    if content.strip() != FILES[VERSION_FILE].strip():
        version = content.strip()[:20].decode(errors="replace")
        raise SessionError(
            "storage",
            f"This history is in format version {version!r}, and this Apeira reads version 1. "
            "Upgrade Apeira.",
        )
