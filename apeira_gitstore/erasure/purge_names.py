"""Finding all the ways in which the store spells a name that is to be purged. Blocking I/O."""

from apeira import SessionError
from apeira_gitstore.format import framework_names
from apeira_gitstore.format.framework_names import BY_ID, OPENAI_AGENTS, SESSION_ID
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.conversation_names import find_namespaces, name_of, spellings
from apeira_gitstore.history.git_history import GitHistory


def names_meant(history: GitHistory, name: str, nested: bool) -> set[str]:
    """Return the full names to purge. `N/` is the conversation N without those inside it."""
    if not name:
        raise SessionError("invalid_ref", "Give the name of a branch or a conversation.")
    spelt = _as_spelt(history, name)
    by_id = _with_framework_id(history, name, spelt) if nested else set()
    former = _former_names(history, spelt | by_id)
    named = spelt if nested else {f"{each}/" for each in spelt}
    return named | {f"{each}/" for each in by_id | former}


def _as_spelt(history: GitHistory, name: str) -> set[str]:
    """Return how a name may be spelt in a ref, as a conversation or as a branch."""
    parts = name.split("/")
    *folders, last = parts
    as_spelt = history.ref_names.folder + "/".join(spellings(part)[-1] for part in parts)
    namespaces = find_namespaces(history.repository.refs, history.ref_names, folders)
    parents = [f"{each}/" if each else "" for each in namespaces]
    return {as_spelt, *(parent + each for parent in parents for each in spellings(last))}


def _with_framework_id(history: GitHistory, name: str, spelt: set[str]) -> set[str]:
    """Find a framework's conversations that have this id, or one under it, but not this name."""
    framework, _, wanted = (name_of(history.ref_names.folder) + name).partition("/")
    if not wanted or framework not in (*BY_ID, OPENAI_AGENTS):
        return set()
    ids = {
        each.namespace: _id_of(each, framework, wanted)
        for each in history.conversation().at(framework).with_nested()
        if each.listed_names
    }
    found = {namespace for namespace, id in ids.items() if _is_at_or_under(id, wanted)}
    others = (spelt & ids.keys()) - found
    if found and others:
        raise SessionError(
            "ambiguous",
            f"{name!r} is the id of one conversation, and the name of another, whose id is "
            f"{ids[min(others)]!r}. Delete the one that you mean through its framework.",
        )
    return {each for each in found if not any(_is_at_or_under(each, outer) for outer in spelt)}


def _is_at_or_under(name: str, outer: str) -> bool:
    return f"{name}/".startswith(f"{outer}/")


def _id_of(conversation: Conversation, framework: str, likely: str) -> str:
    """Return the id that a framework knows a conversation by. Guessing `likely` saves a read."""
    name = conversation.name.partition("/")[2]
    if framework in BY_ID:
        return framework_names.id_in(name)
    if name == framework_names.session_name(likely):
        return likely
    return str(conversation.info.meta.get(SESSION_ID, name)) if "." in name else name


def _former_names(history: GitHistory, namespaces: set[str]) -> set[str]:
    """Find the names that conversations had before a rename, unless they are in use again.

    A remote that has not heard of the rename has them so, and `git branch -m` leaves a title there.
    """
    conversation = history.conversation()
    former = set[str]().union(*(conversation.at(each).former_namespaces() for each in namespaces))
    return {each for each in former if not conversation.at(each).exists}
