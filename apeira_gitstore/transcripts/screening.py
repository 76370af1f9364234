"""Taking credentials and personal context out of a coding agent's session, before it is stored.

The entries have their ids by then, so no change in what is found can double one.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from apeira.backend import Record, nodes_of
from apeira_gitstore.checks.masking import Mask
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.checks.secrets import secret_patterns
from apeira_gitstore.format.copies import converted
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.sources.common.conversation import Conversation


def masking_patterns(history: GitHistory) -> list[re.Pattern[str]] | None:
    """Return the user's own patterns for credentials, or `None` if masking is switched off."""
    is_on = history.settings.is_true("apeira", "maskCredentials", default=True)
    return secret_patterns(history) if is_on else None


def masked(conversation: Conversation, patterns: list[re.Pattern[str]]) -> tuple[Conversation, int]:
    """Mask a conversation's credentials, and count them."""
    records = (record for node in nodes_of(conversation.tips) for record in node.records)
    about = [conversation.title, conversation.meta]
    mask, conversation = Mask(records, about, patterns), replace(conversation, is_masked=True)
    if not mask.count:
        return conversation, 0
    title, meta = mask.value(about)
    return replace(_converted(conversation, mask.record), title=title, meta=meta), mask.count


def without_personal_context(conversation: Conversation) -> Conversation:
    return _converted(conversation, PersonalContext().left_out_of)


def _converted(conversation: Conversation, convert: Callable[[Record], Record]) -> Conversation:
    copies = converted(conversation.tips, convert)
    return replace(conversation, tips=[copies[tip] for tip in conversation.tips])
