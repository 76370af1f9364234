"""`GitConversationStore`, for pydantic-ai. Needs the extra `pydantic-ai`."""

from apeira_gitstore.integrations.extras import needing

with needing("pydantic-ai"):
    from apeira_gitstore.integrations.pydantic_ai import GitConversationStore

__all__ = ["GitConversationStore"]
