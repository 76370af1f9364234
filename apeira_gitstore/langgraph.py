"""`GitSaver`, for LangGraph. Needs the extra `langgraph`."""

from apeira_gitstore.integrations.extras import needing

with needing("langgraph"):
    from apeira_gitstore.integrations.langgraph.saver import GitSaver

__all__ = ["GitSaver"]
