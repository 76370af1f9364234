"""The API for authors of stores, in addition to the public names of `apeira`.

A store is an object whose `backend` is a `History`. A session passes it a function from a `View`
to a `Change`, and the store applies the result with no other writer in between. It never decides
what a fork or a merge means: `rules` does. `docs/architecture.md` describes each group of names.
"""

from typing import TYPE_CHECKING

from apeira.core.late_imports import late_imports

# Type checkers read these imports. At run time, each name is imported at its first use.
if TYPE_CHECKING:
    from apeira.compaction import Summaries, with_summaries
    from apeira.core import disk
    from apeira.core.approvals import APPROVAL
    from apeira.core.billing import billing_meta
    from apeira.core.errors import SessionErrorCode
    from apeira.core.events import USAGE_EVENT
    from apeira.core.hiding import hide_entry, is_hiding, without_hidden
    from apeira.core.inputs import (
        Item,
        calls_in,
        check_input,
        is_portable,
        kind_of,
        reasoning_text,
        text_of,
    )
    from apeira.core.locks import Lock
    from apeira.core.records import Record
    from apeira.core.repair import from_model, repair
    from apeira.core.requests import Request, current_request
    from apeira.core.state_updates import current_state
    from apeira.core.text import first_words, printable
    from apeira.core.values import (
        check_memory_for,
        is_json_object,
        json_copy,
        parse_json,
        well_formed,
    )
    from apeira.runners.anthropic_blocks import ANTHROPIC_BLOCK, anthropic_blocks
    from apeira.runners.anthropic_replies import (
        anthropic_item,
        anthropic_signature,
        anthropic_tokens,
    )
    from apeira.runners.chat_requests import chat_messages
    from apeira.runners.services import ANTHROPIC, OPENAI, Service
    from apeira.session import control, rules
    from apeira.session.approved_once import check_approved_once, is_approval
    from apeira.session.flat import as_json_lines
    from apeira.session.history import (
        DETACHED,
        Change,
        Follower,
        History,
        Position,
        SharedHistory,
        Store,
        View,
    )
    from apeira.session.names import check_free, check_name, fold_case, is_valid_name
    from apeira.session.nodes import Group, Node, grouped, nodes_of
    from apeira.session.read_cache import ReadCache
    from apeira.session.replay import Replay
    from apeira.session.targets import branches, resolve, resolve_tip, tip_of
    from apeira.storage.log import LogLine, LogLines
else:
    _NAMES = {
        "compaction": "Summaries with_summaries",
        "core": "disk",
        "core.approvals": "APPROVAL",
        "core.billing": "billing_meta",
        "core.errors": "SessionErrorCode",
        "core.events": "USAGE_EVENT",
        "core.hiding": "hide_entry is_hiding without_hidden",
        "core.inputs": "Item calls_in check_input is_portable kind_of reasoning_text text_of",
        "core.locks": "Lock",
        "core.records": "Record",
        "core.repair": "from_model repair",
        "core.requests": "Request current_request",
        "session.approved_once": "check_approved_once is_approval",
        "core.state_updates": "current_state",
        "core.text": "first_words printable",
        "core.values": "check_memory_for is_json_object json_copy parse_json well_formed",
        "runners.anthropic_blocks": "ANTHROPIC_BLOCK anthropic_blocks",
        "runners.anthropic_replies": "anthropic_item anthropic_signature anthropic_tokens",
        "runners.chat_requests": "chat_messages",
        "runners.services": "ANTHROPIC OPENAI Service",
        "session": "control rules",
        "session.flat": "as_json_lines",
        "session.history": "DETACHED Change Follower History Position SharedHistory Store View",
        "session.names": "check_free check_name fold_case is_valid_name",
        "session.nodes": "Group Node grouped nodes_of",
        "session.read_cache": "ReadCache",
        "session.replay": "Replay",
        "session.targets": "branches resolve resolve_tip tip_of",
        "storage.log": "LogLine LogLines",
    }
    __getattr__, __dir__ = late_imports(__name__, "apeira", _NAMES)

__all__ = [
    "ANTHROPIC",
    "ANTHROPIC_BLOCK",
    "APPROVAL",
    "DETACHED",
    "OPENAI",
    "USAGE_EVENT",
    "Change",
    "Follower",
    "Group",
    "History",
    "Item",
    "Lock",
    "LogLine",
    "LogLines",
    "Node",
    "Position",
    "ReadCache",
    "Record",
    "Replay",
    "Request",
    "Service",
    "SessionErrorCode",
    "SharedHistory",
    "Store",
    "Summaries",
    "View",
    "anthropic_blocks",
    "anthropic_item",
    "anthropic_signature",
    "anthropic_tokens",
    "as_json_lines",
    "billing_meta",
    "branches",
    "calls_in",
    "chat_messages",
    "check_approved_once",
    "check_free",
    "check_input",
    "check_memory_for",
    "check_name",
    "control",
    "current_request",
    "current_state",
    "disk",
    "first_words",
    "fold_case",
    "from_model",
    "grouped",
    "hide_entry",
    "is_approval",
    "is_hiding",
    "is_json_object",
    "is_portable",
    "is_valid_name",
    "json_copy",
    "kind_of",
    "late_imports",
    "nodes_of",
    "parse_json",
    "printable",
    "reasoning_text",
    "repair",
    "resolve",
    "resolve_tip",
    "rules",
    "text_of",
    "tip_of",
    "well_formed",
    "with_summaries",
    "without_hidden",
]
