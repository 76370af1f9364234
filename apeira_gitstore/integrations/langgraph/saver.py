"""`GitSaver`: LangGraph's checkpointer, on Git."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from functools import cache
from secrets import token_hex
from threading import Thread as OsThread
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)

from apeira import SessionError
from apeira.backend import Change
from apeira_gitstore.format.framework_names import id_in
from apeira_gitstore.integrations.langgraph import checkpoints
from apeira_gitstore.integrations.langgraph.runs import ANY, Runs, ThreadGone
from apeira_gitstore.integrations.langgraph.thread import Key, Saved, Thread
from apeira_gitstore.integrations.timeline import Conversations, Draft, Place

T = TypeVar("T")


class GitSaver(BaseCheckpointSaver[str]):
    """A LangGraph checkpointer that keeps its threads in Git.

    `path` is a folder or a `GitStore`. Each thread is the conversation `langgraph/<thread_id>`.
    Sync them through the attribute `store`.
    """

    def __init__(self, path: Place) -> None:
        super().__init__()
        self._threads = Conversations(path, "langgraph", Thread)
        self._runs = Runs()
        self.store = self._threads.store

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, namespace, id = _address(config)

        def look(thread: Thread) -> CheckpointTuple | None:
            saved = thread.checkpoint(namespace, id)
            if saved is None:
                self._runs.forget(thread_id, (namespace, id or ""))  # A new run may start afresh.
                return None
            self._runs.note(thread_id, saved.key, is_time_travel=id is not None)
            return checkpoints.load(thread, thread_id, saved)

        return await self._threads.read(await self._threads.name_of(thread_id), look)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, namespace, id = _address(config)

        def look(thread: Thread) -> dict[str, DeltaChannelHistory]:
            return {
                channel: checkpoints.delta_history(thread, (namespace, id), channel)
                for channel in channels
            }

        return await self._threads.read(await self._threads.name_of(thread_id), look)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for each in await self._find(config, filter, before, limit):
            if found := await self.aget_tuple(each):
                yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, namespace, parent = _address(config)
        stored = get_checkpoint_metadata(config, metadata)
        earlier = [(namespace, str(parent)), *(metadata.get("parents") or {}).items()]

        def rule(thread: Thread, draft: Draft) -> Change:
            self._runs.check(thread_id, thread, earlier)
            if self.store.backend.is_shared_by_servers:
                self._runs.check_is_latest(
                    thread_id, thread, (namespace, parent or ""), checkpoint["id"]
                )
            return checkpoints.put(thread, draft, namespace, parent, checkpoint, stored)

        try:
            await self._threads.write(await self._threads.name_of(thread_id), rule)
        except ThreadGone:
            self._runs.note(thread_id, (namespace, checkpoint["id"]))  # What follows it fails too.
            raise
        self._runs.note(thread_id, (namespace, checkpoint["id"]))
        return checkpoints.config_for(
            config["configurable"]["thread_id"], namespace, checkpoint["id"]
        )

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread_id, namespace, id = _address(config)
        key = namespace, str(id)

        def rule(thread: Thread, draft: Draft) -> Change:
            self._runs.check(thread_id, thread, [key, ANY])
            return checkpoints.put_writes(thread, draft, key, writes, task_id, task_path)

        await self._threads.write(await self._threads.name_of(thread_id), rule)

    async def adelete_thread(self, thread_id: str) -> None:
        """Purge a thread: its messages leave the history too."""
        await self._threads.purge_ids(thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Drop the checkpoints of some runs. The history keeps them."""
        ids = set(map(str, run_ids))
        if not ids:
            return

        def rule(thread: Thread, draft: Draft) -> Change:
            dropped = [
                each
                for each in thread.all_checkpoints()
                if str(checkpoints.metadata_of(each).get("run_id")) in ids
            ]
            return checkpoints.drop(draft, dropped)

        for name in await self._threads.names():
            await self._threads.write(name, rule)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Start a new thread whose branches begin at the source's commits."""
        source = await self._threads.name_of(source_thread_id)
        target = await self._threads.name_of(target_thread_id)
        if await self._threads.exists(target):
            raise SessionError("exists", f"The thread {target_thread_id!r} exists. Give a new id.")
        if not await self._threads.start_from(source, target, lambda thread: thread.tips):
            raise SessionError("not_found", f"There is no thread {source_thread_id!r} to copy.")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Drop all but the latest checkpoints, or with `delete`, purge the threads."""
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"The strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        if strategy == "delete":
            return await self._threads.purge_ids(*thread_ids)
        for id in thread_ids:
            await self._threads.write(
                await self._threads.name_of(id),
                lambda thread, draft: checkpoints.drop(draft, checkpoints.all_but_latest(thread)),
            )
        return None

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return _wait_for(self.aget_tuple(config))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return _wait_for(self.aget_delta_channel_history(config=config, channels=channels))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for each in _wait_for(self._find(config, filter, before, limit)):
            if found := self.get_tuple(each):
                yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return _wait_for(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        _wait_for(self.aput_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        _wait_for(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        _wait_for(self.adelete_for_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        _wait_for(self.acopy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        _wait_for(self.aprune(thread_ids, strategy=strategy))

    def get_next_version(self, current: str | int | None, channel: None) -> str:
        """Count up. The random ending keeps apart the versions of two forks."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:010}.{token_hex(4)}"

    async def _find(
        self,
        config: RunnableConfig | None,
        wanted: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> builtins.list[RunnableConfig]:
        """List the addresses of the matching checkpoints, the latest first."""
        options = (config or {}).get("configurable", {})
        namespace = options.get("checkpoint_ns")
        id = options.get("checkpoint_id")
        before_id = (before or {}).get("configurable", {}).get("checkpoint_id")

        def matches(saved: Saved) -> bool:
            if namespace is not None and saved.namespace != namespace:
                return False
            if id and saved.id != id:
                return False
            if before_id and saved.id >= before_id:
                return False
            return not wanted or checkpoints.has_metadata(saved, wanted)

        def look(thread: Thread) -> builtins.list[Key]:
            return [each.key for each in thread.all_checkpoints() if matches(each)]

        if "thread_id" in options:
            names = [await self._threads.name_of(options["thread_id"])]
        else:
            names = await self._threads.names()
        found = [(key, name) for name in names for key in await self._threads.read(name, look)]
        found.sort(key=lambda each: each[0][1], reverse=True)  # Checkpoint ids sort by time.
        return [checkpoints.config_for(id_in(name), *key) for key, name in found[:limit]]


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    """Return the thread id, namespace and checkpoint id that a config names."""
    options = config.get("configurable", {})
    if options.get("thread_id") is None:
        raise ValueError('Name the conversation: {"configurable": {"thread_id": "..."}}.')
    return (
        str(options["thread_id"]),
        options.get("checkpoint_ns") or "",
        options.get("checkpoint_id"),
    )


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from blocking code, whose own thread may already have an event loop."""
    return asyncio.run_coroutine_threadsafe(work, _loop_of(os.getpid())).result()


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """Start an event loop in a thread. It is cached by process id, since a fork loses threads."""
    loop = asyncio.new_event_loop()
    OsThread(target=loop.run_forever, name="apeira-langgraph", daemon=True).start()
    return loop
