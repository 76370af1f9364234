"""The rule that a call is approved at most once, on whichever branch. Pure functions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from apeira.core.approvals import APPROVAL
from apeira.core.errors import SessionError
from apeira.core.records import Record
from apeira.session.nodes import Node, nodes_of


def is_approval(record: Record) -> bool:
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
    for at, record in enumerate(records):
        if is_approval(record):
            earlier = chain(reversed(records[:at]), parent.latest_first() if parent else ())
            requests = (each for each in earlier if _status(each) == "requested")
            call_id = record.value.get("callId")
            if request := next((e for e in requests if e.value.get("callId") == call_id), None):
                yield request.origin, record


def _status(record: Record) -> object:
    data = record.value if record.type == APPROVAL else None
    return data.get("status") if isinstance(data, dict) else None
