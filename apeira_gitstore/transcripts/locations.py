"""Finding where an imported conversation is kept, whatever it has been renamed to. Blocking I/O."""

from contextlib import suppress
from functools import cached_property

from apeira import SessionError
from apeira_gitstore.format.imported import ending_of
from apeira_gitstore.format.info import is_named_by_import
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref


class Locations:
    """The conversations that one import can add to. Namespaces are named from the store's.

    A reader names a conversation by a digest of its source's id, at the end of the name.
    """

    def __init__(self, history: GitHistory) -> None:
        self._names, self._top = history.ref_names, history.conversation()
        nested = (each for each in self._top.with_nested() if each.listed_names)
        self._conversations = {self._names.relative(each.namespace): each for each in nested}
        self._by_ending = {ending_of(each): each for each in self._conversations}
        self.namespaces = set(self._conversations)

    def known_name(self, name: str) -> str | None:
        """Return a reader's name for a stored conversation whose source ends as `name` does."""
        found = self._by_ending.get(ending_of(name))
        if found:
            return found
        return name if ending_of(name) in self._renamed else None

    def namespace_of(self, name: str) -> str:
        """Return where the conversation that a reader names so is, or is to be, kept."""
        ending = ending_of(name)
        found = self._by_ending.get(ending)
        if found is None or self._is_only_fetched(found):
            found = self._renamed.get(ending, found)
        if found is None:
            parent, _, own = name.rpartition("/")
            found = f"{self.namespace_of(parent)}/{own}" if parent else name
            self._by_ending[ending] = found
        return found

    def follow_renames(self, namespace: str) -> str:
        """Return where a conversation is now that a session was resumed from under this name."""
        if namespace in self.namespaces and not self._is_only_fetched(namespace):
            return namespace
        return self._renamed.get(ending_of(namespace), namespace)

    def _is_only_fetched(self, namespace: str) -> bool:
        """Whether only a remote has it, as when that has not yet heard of a rename."""
        conversation = self._conversations.get(namespace)
        return bool(conversation and not conversation.has_local_branch)

    @cached_property
    def _renamed(self) -> dict[str, str]:
        """Map the endings of former names to the present namespaces. Only a miss needs this."""
        found = {}
        for old, new_refs in self._top.refs.renames(self._names.heads).items():
            was, now = parse_ref(old).namespace, parse_ref(new_refs[0]).namespace
            if was != now and new_refs[0].startswith(self._names.branches):
                found[ending_of(was)] = self._names.relative(now)
        for namespace, conversation in self._conversations.items():
            if is_named_by_import(namespace):
                continue
            with suppress(SessionError):  # One that cannot be read holds up no import.
                is_better = conversation.has_local_branch or conversation.origin not in found
                if conversation.info.origin and conversation.exists and is_better:
                    found[conversation.origin] = namespace
        return found
