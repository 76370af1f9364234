"""`GitSession`, for the OpenAI Agents SDK. Needs the extra `openai-agents`."""

from apeira_gitstore.integrations.extras import needing

with needing("openai-agents"):
    from apeira_gitstore.integrations.openai_agents import GitSession

__all__ = ["GitSession"]
