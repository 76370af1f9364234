"""The names of a store's or a namespace's refs. `docs/format.md` lists them."""

import hashlib
import os
from dataclasses import dataclass
from urllib.parse import unquote

from apeira.session.nodes import Node
from apeira_gitstore.repo.refs import HEADS

PRIVATE = "refs/apeira/"
DELETED = f"{PRIVATE}deleted/"
NAMESPACES = f"{PRIVATE}ns/"


@dataclass(frozen=True)
class RefNames:
    namespace: str | None

    @classmethod
    def of_folder(cls, folder: str) -> "RefNames":
        """The ref_names whose private refs lie in this folder of `NAMESPACES`."""
        return cls(unquote(folder))

    @property
    def branches(self) -> str:
        return f"{HEADS}{self.namespace}/" if self.namespace else HEADS

    @property
    def private(self) -> str:
        if not self.namespace:
            return PRIVATE
        return f"{NAMESPACES}{self.namespace.replace('%', '%25').replace('/', '%2F')}/"

    @property
    def operations(self) -> str:
        return f"{self.private}log"

    @property
    def shared_logs(self) -> str:
        return f"{self.private}logs/"

    @property
    def kept(self) -> str:
        return f"{self.private}kept/"

    @property
    def replaced(self) -> str:
        """Tips from before a pull. Their entries are on the branch, so they are not kept work."""
        return f"{self.private}replaced/"

    @property
    def head(self) -> str:
        """A namespace has only a detached head here. Its log says which branch it is on.

        A symbolic ref would do, but one whose branch was deleted makes `git gc` fail.
        """
        return f"{self.private}detached" if self.namespace else "HEAD"

    def tracking(self, remote: str) -> str:
        return f"refs/remotes/{remote}/{self.branches.removeprefix(HEADS)}"

    def private_at(self, remote: str) -> str:
        """Where the remote's own private refs are fetched to."""
        return f"{PRIVATE}remotes/{remote}/{self.private.removeprefix(PRIVATE)}"

    def deleted(self, branch: str) -> str:
        """The last tip of a deleted branch, which a pull must not bring back."""
        return DELETED + self._digest(branch)

    def incoming(self, branch: str) -> str:
        """What a pull brought while a turn held the branch."""
        return f"{PRIVATE}incoming/{self._digest(branch)}"

    def _digest(self, branch: str) -> str:
        """The same from every namespace, and never a folder of another."""
        return hashlib.sha1(os.fsencode(self.branches + branch)).hexdigest()


def name_for_detached(tip: Node) -> str:
    """The branch that a sync gives detached work. No other machine arrives at this name."""
    return f"detached-{str(tip.key)[:10]}"
