"""The default branch of a remote: a README, on a commit that is no conversation."""

from apeira_gitstore.format import root

BRANCH = "readme"
MARK_FILE = b".apeira-readme"

_README = """\
# Conversations

This repository is an Apeira store. It holds conversations with models, and should stay private.

Each conversation is on branches of its own, such as `claude-3f2a9c41d07e/main`, with one commit
for each message. This branch holds only this page.

    apeira clone URL chats      # then: apeira -C chats ls
    git log origin/NAME/main    # one conversation, with plain Git
"""
_FILES = {
    "README.md": _README,
    MARK_FILE.decode(): "This branch is neither code nor a conversation.\n",
}


def fast_import_stream(ref: str) -> bytes:
    """Describe the commit for `git fast-import`. It is the same wherever it is made."""

    def data(text: str) -> str:
        return f"data {len(text.encode())}\n{text}\n"

    committer = f"committer {root.NAME} <{root.EMAIL}> {root.TIME} +0000\n"
    message = data("Describe this store\n\nThe conversations are on the other branches.\n")
    files = "".join(f"M 100644 inline {name}\n{data(text)}" for name, text in _FILES.items())
    return f"commit {ref}\n{committer}{message}{files}".encode()
