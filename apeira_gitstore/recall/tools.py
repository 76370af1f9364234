"""`recall_tools`: search and read, for Apeira's own agents."""

from apeira import Tool, tool
from apeira_gitstore.history.conversation_names import as_a_name
from apeira_gitstore.recall.answers import Recall
from apeira_gitstore.recall.scope import Source
from apeira_gitstore.store.git_store import GitStore

SEARCH = "Search past conversations by words or a question. `since` is a date."
READ = "Read a past conversation that `search` found, around an entry, within a budget of tokens."


def recall_tools(store: GitStore, prefix: str = "") -> list[Tool]:
    """Return the tools `search` and `read`, with which an agent can recall past conversations.

    They see only `store`, or with `prefix` only the conversations under it, such as `users/42`.
    """
    source = Source(store.conversation(as_a_name(prefix)) if prefix else store)
    recall = Recall(lambda: [source])
    return [
        tool(recall.search, description=SEARCH),
        tool(recall.read, description=READ),
    ]
