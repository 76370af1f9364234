"""Which commits lead to which. Clocks play no part."""

import heapq

from apeira_gitstore.repo.objects import Objects, Oid

_OURS, _THEIRS = 1, 2
_BOTH = _OURS | _THEIRS


class Ancestry:
    def __init__(self, objects: Objects, shallow: frozenset[Oid]) -> None:
        self._objects = objects
        self._shallow = shallow
        self._depths: dict[Oid, int] = {}

    def parents(self, commit: Oid) -> tuple[Oid, ...]:
        return () if commit in self._shallow else self._objects.commit(commit).parents

    def depth(self, tip: Oid) -> int:
        """The length of the longest way back to a root, so less than any descendant's."""
        depths = self._depths
        stack = [] if tip in depths else [(tip, self.parents(tip))]
        while stack:
            commit, parents = stack[-1]
            if unknown := next((each for each in parents if each not in depths), None):
                stack.append((unknown, self.parents(unknown)))
            else:
                depths[commit] = max((depths[each] + 1 for each in parents), default=0)
                stack.pop()
        return depths[tip]

    def split(self, ours: Oid, theirs: Oid) -> tuple[set[Oid], set[Oid]]:
        """The commits that only the one leads to, and those that only the other does."""
        if ours == theirs:
            return set(), set()
        sides = {ours: _OURS, theirs: _THEIRS}
        deepest = sorted((-self.depth(commit), commit) for commit in sides)
        unshared = set(sides)
        while unshared:
            _, commit = heapq.heappop(deepest)
            unshared.discard(commit)
            for parent in self.parents(commit):
                if parent not in sides:
                    heapq.heappush(deepest, (-self.depth(parent), parent))
                sides[parent] = sides.get(parent, 0) | sides[commit]
                (unshared.discard if sides[parent] == _BOTH else unshared.add)(parent)
        return (
            {commit for commit, side in sides.items() if side == _OURS},
            {commit for commit, side in sides.items() if side == _THEIRS},
        )

    def contains(self, tip: Oid, commit: Oid) -> bool:
        return self.depth(commit) <= self.depth(tip) and not self.split(commit, tip)[0]
