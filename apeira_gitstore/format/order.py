"""The order of a conversation: that in which history added its files."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from apeira_gitstore.format.files import position_in


def commits_in_order(tip: bytes, parents: Callable[[bytes], Sequence[bytes]]) -> Iterator[bytes]:
    """Each commit once, after its ancestors, and a first parent's before a second's."""
    seen = {tip}
    stack = [(tip, iter(parents(tip)))]
    while stack:
        commit, unvisited = stack[-1]
        parent = next((each for each in unvisited if each not in seen), None)
        if parent is None:
            stack.pop()
            yield commit
        else:
            seen.add(parent)
            stack.append((parent, iter(parents(parent))))


def by_name(paths: Iterable[bytes]) -> list[bytes]:
    """The order of the entry files that one commit adds."""
    return sorted(paths, key=lambda path: (position_in(path), path))
