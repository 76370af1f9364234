import asyncio

from apeira import raw_tool


class Gate:
    """A scripted reply, or a tool, that holds its turn until it is opened."""

    def __init__(self, answer):
        self._answer = answer
        self._reached = asyncio.Event()
        self._opened = asyncio.Event()

    async def __call__(self, _):
        self._reached.set()
        await self._opened.wait()
        return self._answer

    def as_tool(self, name):
        return raw_tool(name=name, parameters={}, execute=self.__call__)

    async def reached(self):
        await asyncio.wait_for(self._reached.wait(), 30)

    def open(self):
        self._opened.set()
