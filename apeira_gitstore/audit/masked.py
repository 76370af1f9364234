"""Masking the credentials in what is quoted from conversations. Blocking I/O."""

from dataclasses import replace

from apeira.backend import nodes_of
from apeira_gitstore.audit.recorded_edits import Origin
from apeira_gitstore.checks.masking import Mask
from apeira_gitstore.checks.secrets import secret_patterns
from apeira_gitstore.history.conversation import first_prompt
from apeira_gitstore.history.git_history import GitHistory


def mask_for(history: GitHistory) -> Mask:
    """Find the credentials of a whole conversation, since a quotation may only repeat one."""
    conversation = history.conversation()
    tips = [conversation.active_tip(), *conversation.branches().values()]
    records = [record for node in nodes_of(tips) for record in node.records]
    return Mask(records, [conversation.info.title], secret_patterns(history))


def masked_origin(origin: Origin, mask: Mask, title: str) -> Origin:
    texts = [origin.prompt, origin.reasoning, origin.plan, origin.request]
    prompt, reasoning, plan, request = mask.value(texts)
    return replace(
        origin, title=title, prompt=prompt, reasoning=reasoning, plan=plan, request=request
    )


def masked_title(history: GitHistory, mask: Mask) -> str:
    """Return a conversation's title. One made from a prompt could end halfway through a secret."""
    conversation = history.conversation()
    if conversation.info.title is not None:
        return str(mask.value(conversation.info.title))
    return first_prompt(map(mask.record, conversation.active_tip().all_records()))
