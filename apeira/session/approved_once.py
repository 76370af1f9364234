"""The rule that a call is approved at most once, on whichever branch. Pure functions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from apeira.core.approvals import APPROVAL
from apeira.core.errors import SessionError
from apeira.core.records import Record
from apeira.session.nodes import Node, nodes_of


def is_approval(record: Record) -> bool:
    """Whether a record is a person's approval of a tool call."""
    return _status(record) == "approved"


def check_approved_once(tip: Node, records: Sequence[Record], others: Iterable[Node]) -> None:
    """Raise if the records, which follow `tip`, approve a call that is approved on another tip."""
    new = dict(_approved_requests(tip, records))
    if not new:
        return
    for node in nodes_of(others):
        for request, approval in _approved_requests(node.parent, node.records):
            if request in new and new[request].origin != approval.origin:
                raise SessionError(
                    "conflict",
                    f"The call {approval.value['callId']!r} has been approved already, on another "
                    "branch or machine. Reject it here, or send a new prompt.",
                )


def _approved_requests(
    parent: Node | None, records: Sequence[Record]
) -> Iterator[tuple[str, Record]]:
    """Pair each approval with the origin of its request, which every fork and copy shares."""
    for index, record in enumerate(records):
        if not is_approval(record):
            continue
        call_id = record.value.get("callId")
        ancestors = parent.latest_first() if parent else ()
        for earlier in chain(reversed(records[:index]), ancestors):
            if _status(earlier) == "requested" and earlier.value.get("callId") == call_id:
                yield earlier.origin, record
                break


def _status(record: Record) -> object:
    data = record.value if record.type == APPROVAL else None
    return data.get("status") if isinstance(data, dict) else None
