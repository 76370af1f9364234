"""The names of a store's or a namespace's refs. `docs/format.md` lists them."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

from apeira.backend import Node
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS

DEFAULT_BRANCH = "main"

PRIVATE = "refs/apeira/"
PRIVATE_HEADS = f"{PRIVATE}heads/"
DELETED = f"{PRIVATE}deleted/"
NAMESPACES = f"{PRIVATE}ns/"
ERASURES = f"{PRIVATE}erasures/"
ERASURE_NOTES = f"{PRIVATE}erasure-notes"
OLD_COPIES = f"{PRIVATE}erased/"
TRASH = f"{PRIVATE}trash/"
INFO = f"{PRIVATE}info/"
OUTGOING = f"{PRIVATE}outgoing/"

LOGS = ("log", "logs")
"""The kinds of ref whose entries name branches."""

_TRACKING = "refs/remotes/"
_PRIVATE_TRACKING = f"{PRIVATE}remotes/"


class RefInfo(NamedTuple):
    """The parts of a ref's name.

    `kind` is `branch`, or a folder of private refs such as `kept`. `name` is the full name of its
    branch or namespace, if any. `remote` is set for a remote-tracking ref.
    """

    kind: str
    name: str = ""
    remote: str | None = None

    @property
    def is_branch(self) -> bool:
        return self.kind == "branch"

    @property
    def namespace(self) -> str:
        """The namespace that the ref is directly in, and "" for the store's own."""
        return self.name.rpartition("/")[0] if self.kind in ("branch", "trash") else self.name

    @property
    def is_fetched(self) -> bool:
        """Whether every fetch sets it to what the remote has."""
        return self.remote is not None and self.kind in ("branch", "trash", "info")


@dataclass(frozen=True)
class RefNames:
    """Builds a namespace's ref names. `heads` is `PRIVATE_HEADS` in a code repository."""

    namespace: str | None
    heads: str = HEADS

    def within(self, namespace: str | None) -> "RefNames":
        return RefNames(namespace or None, self.heads)

    @property
    def is_beside_code(self) -> bool:
        return self.heads != HEADS

    @property
    def folder(self) -> str:
        """The prefix that the namespace adds to its branches' names."""
        return f"{self.namespace}/" if self.namespace else ""

    @property
    def branches(self) -> str:
        return self.heads + self.folder

    @property
    def private(self) -> str:
        if not self.namespace:
            return PRIVATE
        return f"{NAMESPACES}{_as_one_folder(self.namespace)}/"

    @property
    def nested_stem(self) -> str:
        """The prefix, within `NAMESPACES`, that the folders of all nested namespaces share."""
        return _as_one_folder(self.folder)

    @property
    def operations(self) -> str:
        """The ref of the log of branch operations."""
        return f"{self.private}log"

    @property
    def shared_logs(self) -> str:
        """The folder of the operation logs that other clones have shared."""
        return f"{self.private}logs/"

    @property
    def kept(self) -> str:
        """The folder of the refs that keep work which is on no branch."""
        return f"{self.private}kept/"

    @property
    def replaced(self) -> str:
        """The folder of old tips whose entries a pull has put in another order on their branch."""
        return f"{self.private}replaced/"

    @property
    def head(self) -> str:
        """The ref of a detached head. A namespace's log says which branch it is on.

        A symbolic ref would do, but one whose branch was deleted makes `git gc` fail.
        """
        return f"{self.private}detached" if self.namespace else "HEAD"

    @property
    def info(self) -> str:
        """The ref of this conversation's title, metadata and active branch."""
        return f"{INFO}{self.folder}HEAD"

    @property
    def trash(self) -> str:
        """The folder on a remote of the last tips of branches that were deleted or renamed."""
        return TRASH + self.folder

    def relative(self, namespace: str) -> str:
        """Make a full namespace, which is this one or inside it, relative to this one."""
        return f"{namespace}/".removeprefix(self.folder).removesuffix("/")

    def absolute(self, namespace: str) -> str:
        """Turn a namespace that is relative to this one into a full one."""
        return (self.folder + namespace).removesuffix("/")

    def tracking(self, remote: str) -> str:
        """Return the prefix of a remote's remote-tracking branches."""
        return tracking_ref(self.branches, remote)

    def deleted(self, branch: str) -> str:
        """Return the ref that keeps the last tip of a deleted branch."""
        return DELETED + self.digest(branch)

    def incoming(self, branch: str) -> str:
        """Return the ref for commits that were pulled while a turn held the branch."""
        return f"{PRIVATE}incoming/{self.digest(branch)}"

    def digest(self, branch: str) -> str:
        return branch_digest(self.folder + branch)

    def contains(self, ref: str) -> bool:
        """Whether a ref belongs to this namespace or one within it."""
        return f"{parse_ref(ref).name}/".startswith(self.folder)


def branch_digest(full_name: str) -> str:
    """Hash a branch's full name, so that `a` and `a/b` cannot collide."""
    return hashlib.sha1(os.fsencode(HEADS + full_name)).hexdigest()


def in_namespace(ref: str, namespace: str) -> str:
    """Return the ref that a branch would have in another conversation."""
    full_name = parse_ref(ref).name
    return f"{ref.removesuffix(full_name)}{namespace}/{full_name.rpartition('/')[2]}"


def tracking_ref(ref: str, remote: str) -> str:
    """Return the remote-tracking ref for a ref on a remote."""
    if ref.startswith(HEADS):
        return f"{_TRACKING}{remote}/{ref.removeprefix(HEADS)}"
    return f"{_PRIVATE_TRACKING}{remote}/{ref.removeprefix(PRIVATE)}"


def remote_ref(ref: str) -> str:
    """Return the ref on the remote that a tracking ref stands for."""
    if ref.startswith(_TRACKING):
        return HEADS + ref.split("/", 3)[-1]
    return PRIVATE + ref.split("/", 4)[-1]


def old_copy(erasure: str, ref: str, tip: Oid) -> str:
    """Return the ref that holds a tip from before an erasure, until it is accepted or undone."""
    return f"{OLD_COPIES}{erasure}/{tip.decode()}/{ref.removeprefix('refs/')}"


def original_of(old_copy: str) -> str:
    """Return the ref that an old copy was taken from."""
    name = old_copy.split("/", 5)[-1]
    return name if name == "HEAD" else f"refs/{name}"


def parse_ref(ref: str) -> RefInfo:
    match ref.split("/"):
        case ["refs", "heads", *name] | ["refs", "apeira", "heads", *name]:
            return RefInfo("branch", "/".join(name))
        case ["refs", "remotes", remote, *_] | ["refs", "apeira", "remotes", remote, *_]:
            return parse_ref(remote_ref(ref))._replace(remote=remote)
        case ["refs", "apeira", "ns", folder, kind, *_]:
            return RefInfo(kind, namespace_in_folder(folder))
        case ["refs", "apeira", "erased", *_]:
            return RefInfo("erased", parse_ref(original_of(ref)).name)
        case ["refs", "apeira", kind, *rest]:
            return RefInfo(kind, "/".join(rest[:-1]))
    return RefInfo("detached" if ref == "HEAD" else "other")


def branch_names(refs: Iterable[str]) -> set[str]:
    """Return the full names of the branches among some refs, remote-tracking ones included."""
    return {each.name for each in map(parse_ref, refs) if each.is_branch}


def namespace_in_folder(folder: str) -> str:
    """Return the namespace whose private refs are in a folder of `NAMESPACES`."""
    return unquote(folder)


def _as_one_folder(namespace: str) -> str:
    return namespace.replace("%", "%25").replace("/", "%2F")


def enclosing_namespaces(name: str) -> list[str]:
    """List the namespaces that contain a name, from the store's own, "", inwards."""
    return ["", *accumulate(name.split("/")[:-1], "{}/{}".format)]


def name_for_detached(tip: Node) -> str:
    """Name the branch that a sync creates for detached work, uniquely across machines."""
    return f"detached-{str(tip.key)[:10]}"
