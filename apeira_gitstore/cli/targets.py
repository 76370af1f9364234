"""Reading a command's argument as a branch, an entry, or a conversation."""

from functools import partial

import click

import apeira
from apeira import SessionError
from apeira.backend import View, is_valid_name, printable, resolve, rules
from apeira_gitstore import GitStore, audit
from apeira_gitstore.locator.stores import name_of


async def as_target(store: GitStore, text: str) -> str:
    """Return a target for the store's sessions. A conversation stands for its active branch."""
    if await _is_branch(store, text):
        return text
    name = await audit.find_conversation(store, text, exactly=True)
    if name is not None:
        return await _head_of(store, name)
    try:
        await store.backend.query(partial(_resolve, text=text))
    except SessionError as error:
        if error.code != "not_found":
            raise
        name = await audit.find_conversation(store, text)
        if name is None:
            raise click.ClickException(
                f"{printable(str(error))} `apeira ls` lists the conversations."
            ) from None
    else:
        return text
    return await _head_of(store, name)


async def _head_of(store: GitStore, namespace: str) -> str:
    """Return the target that a conversation is at: its active branch, or its detached head."""
    if not namespace:  # The store's own branches. Its head may be in another conversation.
        info = await store.info()
        return info.active_branch if info and info.active_branch else "HEAD"
    head = await apeira.create_session(store.within(namespace)).head()
    if head.ref is None and head.target_id:
        return head.target_id
    info = await store.within(namespace).info()
    active_branch = info.active_branch if info else None
    return f"{namespace}/{head.ref or active_branch}"


async def optional_target(store: GitStore, text: str | None) -> str | None:
    return None if text is None else await as_target(store, text)


async def conversation_and_branch(store: GitStore, text: str) -> tuple[str, str | None]:
    """Return the namespace that `text` means, and the branch if it names one."""
    if await _is_branch(store, text):
        namespace, _, branch = text.rpartition("/")
        return namespace, branch
    name = await audit.find_conversation(store, text)
    if name is None:
        raise click.ClickException(f"There is no conversation {text!r}. `apeira ls` lists them.")
    return name, None


async def conversation_name(store: GitStore, text: str) -> str | None:
    """Return the name of the conversation, or folder of them, that `text` means, if not a branch.

    Text with a `/` is a whole name, so that `users/42` never means `users/421`.
    """
    if await _is_branch(store, text):
        return None
    namespace = await audit.find_conversation(store, text, exactly=True)
    if namespace is None and ("/" in text or await store.conversation(text).names()):
        return text
    if not namespace:
        namespace, _ = await conversation_and_branch(store, text)
    if not namespace:
        return None
    info = await store.within(namespace).info()
    depth = namespace.count("/") + 1
    return "/".join(info.name.split("/")[-depth:]) if info else name_of(namespace)


async def narrowed(store: GitStore, text: str | None) -> GitStore:
    """Return the store of one conversation, or with `None` the whole store."""
    if text is None:
        return store
    namespace, _ = await conversation_and_branch(store, text)
    return store.within(namespace)


def is_top_level(store: GitStore, text: str | None, chosen: GitStore) -> bool:
    """Whether `text` chose the store's own branches, which leaves out the conversations in it."""
    return text is not None and chosen.namespace == store.namespace


async def _is_branch(store: GitStore, text: str) -> bool:
    return is_valid_name(text) and bool(await store.backend.query(lambda view: view.branch(text)))


def _resolve(view: View, text: str) -> None:
    resolve(view, rules.starting_position(view, None) or view.root, text)
