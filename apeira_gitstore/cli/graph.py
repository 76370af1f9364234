"""Drawing several conversations as one tree, oldest entry first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rich.text import Text

from apeira_gitstore.cli.output import styled
from apeira_gitstore.cli.render import Row


@dataclass
class _Vertex:
    line: Text
    tips: int = 0  # How many conversations pass through.
    labels: list[str] = field(default_factory=list)
    children: dict[str, "_Vertex"] = field(default_factory=dict)


def draw(conversations: Iterable[tuple[str, Iterable[Row]]]) -> Iterator[Text]:
    """Draw (label, rows) pairs as a tree, with each label at its conversation's tip."""
    root = _Vertex(styled(("start", "dim")))
    for label, rows in conversations:
        vertex = root
        for row in rows:
            if row.id not in vertex.children:
                vertex.children[row.id] = _Vertex(row.brief())
            vertex = vertex.children[row.id]
            vertex.tips += 1
        vertex.labels.append(label)
    return _lines(root, "")


def _lines(start: _Vertex, margin: str) -> Iterator[Text]:
    """Draw a subtree. The child with the most tips keeps its column, so the graph stays narrow."""
    vertex: _Vertex | None = start
    while vertex:
        labels = f"  ({', '.join(vertex.labels)})" if vertex.labels else ""
        yield styled(f"{margin}* ") + vertex.line + styled((labels, "bold cyan"))
        children = sorted(vertex.children.values(), key=lambda child: -child.tips)
        for side in children[1:]:
            yield styled(f"{margin}|\\")
            yield from _lines(side, f"{margin}| ")
        vertex = children[0] if children else None
