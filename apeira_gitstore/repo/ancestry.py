"""Ancestry queries on the commit graph. Commit dates are never used."""

import heapq
from collections.abc import Callable, Container

from apeira_gitstore.repo.objects import Objects, Oid

_OURS = 1
_THEIRS = 2
_BOTH = _OURS | _THEIRS


class Ancestry:
    """Answers questions about ancestry, remembering the depth of each commit that it has seen.

    The commits in `shallow` count as having no parents. `cached_depth` can look a depth up
    elsewhere, which saves walking to the root.
    """

    def __init__(
        self, objects: Objects, shallow: frozenset[Oid], cached_depth: Callable[[Oid], int | None]
    ) -> None:
        self._objects = objects
        self.shallow = shallow
        self._cached_depth = cached_depth
        self.depths: dict[Oid, int] = {}

    def parents(self, commit: Oid) -> tuple[Oid, ...]:
        return () if commit in self.shallow else self._objects.commit(commit).parents

    def depth(self, tip: Oid) -> int:
        """Return the length of the longest path to a root: a commit's generation number."""
        depths = self.depths
        stack = [tip]
        while tip not in depths:
            commit = stack[-1]
            parents = self.parents(commit)
            unknown = [each for each in parents if each not in depths]
            if not unknown:
                self.note(stack.pop(), parents)
                continue
            depth = self._cached_depth(commit)
            if depth is None:
                stack.append(unknown[0])
            else:
                depths[stack.pop()] = depth
        return depths[tip]

    def note(self, commit: Oid, parents: tuple[Oid, ...]) -> None:
        """Record a commit's depth from its known parents, without reading the commit."""
        self.depths[commit] = max(map(self.depth, parents), default=-1) + 1

    def exclusive_commits(
        self, ours: Oid, theirs: Oid, stop_at: Container[Oid] = ()
    ) -> tuple[set[Oid], set[Oid]]:
        """Return the commits reachable only from `ours`, and those only from `theirs`.

        The walk does not enter the commits in `stop_at`.
        """
        if ours == theirs:
            return set(), set()
        # Walk the deepest commit first, until every commit in the queue is on both sides.
        sides = {ours: _OURS, theirs: _THEIRS}
        deepest = sorted((-self.depth(commit), commit) for commit in sides)
        unshared = set(sides)
        while unshared:
            _, commit = heapq.heappop(deepest)
            unshared.discard(commit)
            for parent in self.parents(commit):
                if parent in stop_at:
                    continue
                if parent not in sides:
                    heapq.heappush(deepest, (-self.depth(parent), parent))
                sides[parent] = sides.get(parent, 0) | sides[commit]
                if sides[parent] == _BOTH:
                    unshared.discard(parent)
                else:
                    unshared.add(parent)
        return (
            {commit for commit, side in sides.items() if side == _OURS},
            {commit for commit, side in sides.items() if side == _THEIRS},
        )

    def contains(self, tip: Oid, commit: Oid) -> bool:
        """Whether `commit` is `tip` or one of its ancestors."""
        if self.depth(commit) > self.depth(tip):
            return False
        missing_from_tip, _ = self.exclusive_commits(commit, tip)
        return not missing_from_tip
