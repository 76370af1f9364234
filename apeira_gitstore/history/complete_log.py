"""Listing all of a store's entries and control entries, in order of time."""

import heapq

from apeira import AgentEntry
from apeira.backend import Node, branches, nodes_of
from apeira_gitstore.history.view import GitView


def complete_log(view: GitView) -> list[AgentEntry]:
    """List every entry and branch operation by time, but never an entry before its parent."""
    head = view.head()
    tips = [*branches(view).values(), *view.kept()]
    if isinstance(head, Node):
        tips.append(head)
    reached: dict[Node | None, int] = {None: 0}  # The latest time so far on each path.
    timed: dict[str, tuple[int, AgentEntry]] = {}
    for node in nodes_of(tips):
        time = reached[node.parent]
        for record, parent_id in node.with_parent_ids():
            time = max(time, record.timestamp)
            if record.id not in timed:
                timed[record.id] = time, record.to_entry(parent_id)
        reached[node] = time
    logs = nodes_of([view.operations(), *view.operations_elsewhere()])
    operations = [(each.timestamp, each.to_entry()) for node in logs for each in node.records]
    operations.sort(key=lambda pair: pair[0])
    entries = sorted(timed.values(), key=lambda pair: pair[0])
    return [each for _, each in heapq.merge(operations, entries, key=lambda pair: pair[0])]
