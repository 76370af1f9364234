"""LangGraph's checkpointer, on Git."""
