"""The order of a conversation, which is the order in which history added its files."""

from collections.abc import Callable, Iterable, Iterator

from apeira_gitstore.format.files import position_in


def commits_in_order(
    tips: Iterable[bytes], parents: Callable[[bytes], Iterable[bytes]]
) -> Iterator[bytes]:
    """Yield each commit once, after its ancestors, a first parent's before a second's."""
    seen = set()
    stack = [(b"", iter(tips))]  # The tips start as the parents of a commit that is not yielded.
    while stack:
        commit, unvisited = stack[-1]
        parent = next((each for each in unvisited if each not in seen), None)
        if parent:
            seen.add(parent)
            stack.append((parent, iter(parents(parent))))
            continue
        stack.pop()
        if commit:
            yield commit


def by_name(paths: Iterable[bytes]) -> list[bytes]:
    """Sort the entry files that one commit adds, by position and then by path."""
    return sorted(paths, key=lambda path: (position_in(path), path))
