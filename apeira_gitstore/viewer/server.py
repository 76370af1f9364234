"""Serving the page and its data on loopback, to whoever has the token in its address.

The token is the first part of each path. A cookie would also go to other users' servers on this
machine, since cookies do not keep ports apart.
"""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from apeira import ApeiraError
from apeira.backend import is_valid_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.lanes import Lane
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.viewer import listing
from apeira_gitstore.viewer.conversation_data import conversation_data, version_of
from apeira_gitstore.viewer.selection import Selection
from apeira_gitstore.viewer.template import PAGE_END, as_json, page_start, title_of

Endpoint = Callable[[Request], Awaitable[Response]]

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",  # An erased text must not stay in the browser's cache.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer:
    """A store's live page. It takes its port at once, or with 0 any that is free.

    `command` is `apeira` with the options that choose this store.
    """

    def __init__(self, store: GitStore, command: Sequence[str], port: int = 0) -> None:
        self._store, self._command = store, command
        self._token = secrets.token_urlsafe(24)
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise ApeiraError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
            ) from error
        # Or a small answer would wait for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}/{self._token}/"

    async def serve(self) -> None:
        """Answer requests until the process is interrupted."""
        config = uvicorn.Config(
            self._application(),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # It would have the token.
            proxy_headers=False,
        )
        with self._socket:
            await uvicorn.Server(config).serve([self._socket])

    def _application(self) -> Starlette:
        def route(path: str, endpoint: Endpoint, method: str = "GET") -> Route:
            return Route(f"/{{token}}/{path}", partial(self._guarded, endpoint), methods=[method])

        def question(path: str, ask: Callable[[GitHistory], object], lane: Lane) -> Route:
            return route(path, lambda _: self._answer(ask, lane))

        # What reads the whole store has a lane of its own, so a conversation never waits for it.
        routes = [
            route("", self._page),
            route("conversation", self._conversation),
            route("search", self._search, "POST"),  # It may name thousands of conversations.
            question("version", listing.store_version, "listing"),
            question("latest", listing.latest_rows, "listing"),
            question("rows", listing.all_rows, "background"),
            *(question(f"table/{name}", ask, "background") for name, ask in listing.TABLES.items()),
        ]
        # A page whose own name has been pointed at this machine still sends that name.
        hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
        handlers = {404: _refusal, ApeiraError: _failure}
        return Starlette(routes=routes, middleware=[hosts], exception_handlers=handlers)

    async def _guarded(self, endpoint: Endpoint, request: Request) -> Response:
        given = request.path_params["token"].encode(errors="replace")
        if not secrets.compare_digest(given, self._token.encode()):
            raise HTTPException(404)
        response = await endpoint(request)
        response.headers.update(_HEADERS)
        return response

    async def _page(self, request: Request) -> Response:
        start = await asyncio.to_thread(page_start, title_of(self._store), is_live=True)
        return Response(start + PAGE_END, media_type="text/html")

    async def _conversation(self, request: Request) -> Response:
        """Answer with a conversation, `null` if there is none, or only its `known` version."""
        namespace, known = request.query_params.get("id", ""), request.query_params.get("known")

        def read(history: GitHistory) -> object:
            if namespace and not is_valid_name(namespace):
                return None
            selection = Selection(history, namespace)
            if not (selection.tips or selection.errors):
                return None
            version = version_of(selection)
            if version == known:
                return {"version": version}
            return {"version": version, **conversation_data(selection, self._command)}

        return await self._answer(read, "listing")

    async def _search(self, request: Request) -> Response:
        try:
            asked = await request.json()
        except ValueError:
            asked = None
        match asked:
            case {"query": str(query), "among": None | list() as among}:
                names = None if among is None else list(map(str, among))
                search = partial(listing.search, text=query, among=names)
                return await self._answer(search, "background")
        return PlainTextResponse("A search is JSON with `query` and `among`.", 400)

    async def _answer(self, ask: Callable[[GitHistory], object], lane: Lane) -> Response:
        content = await self._store.backend.run(lambda history: as_json(ask(history)), lane)
        return Response(content, media_type="application/json")


async def _refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse("Open the whole address that `apeira view` has printed.", 403)


async def _failure(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error).encode(errors="replace"), 503, _HEADERS)
