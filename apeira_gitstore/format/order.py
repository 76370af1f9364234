"""The order of a conversation: that in which history added its files."""

from collections.abc import Callable, Iterable, Iterator

from apeira_gitstore.format.files import position_in


def commits_in_order(
    tips: Iterable[bytes], parents: Callable[[bytes], Iterable[bytes]]
) -> Iterator[bytes]:
    """Each commit once, after its ancestors, and a first parent's before a second's."""
    seen = set()
    stack = [(b"", iter(tips))]
    while stack:
        commit, unvisited = stack[-1]
        if parent := next((each for each in unvisited if each not in seen), None):
            seen.add(parent)
            stack.append((parent, iter(parents(parent))))
            continue
        stack.pop()
        if commit:
            yield commit


def by_name(paths: Iterable[bytes]) -> list[bytes]:
    """The order of the entry files that one commit adds."""
    return sorted(paths, key=lambda path: (position_in(path), path))
