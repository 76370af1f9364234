"""`GitSessionStore`, for the Claude Agent SDK. Needs the extra `claude-agent-sdk`."""

from apeira_gitstore.integrations.extras import needing

with needing("claude-agent-sdk"):
    from apeira_gitstore.integrations.claude_agent_sdk import GitSessionStore

__all__ = ["GitSessionStore"]
