"""One streaming HTTP endpoint: retries, failures, and keeping credentials out of messages."""

import asyncio
import base64
import random
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus

import httpx
import orjson
from httpx_sse import EventSource

from apeira.core.errors import ContextOverflowError, ModelError
from apeira.core.values import json_copy, parse_json
from apeira.runners.server_errors import error_text, is_overflow
from apeira.runners.services import Service

DONE = object()
"""Stands for the `[DONE]` event."""

_LONGEST_RETRY_WAIT = 60.0
_NUMBER = re.compile(r"\d+(\.\d+)?")
_OVERFLOW_ADVICE = (
    "The conversation does not fit the model's context: "
    "go back to an earlier entry, or use a model with a larger one."
)
_ADVICE = {
    401: "Check the API key ({}).",
    403: "Check that the API key may use this model.",
    404: "Check the model name and the base URL; some servers offer only the chat API.",
    429: "Wait and try again, or check the account's quota.",
}


class Endpoint:
    """A model server's URL for one API, with the headers, timeout and retries to use for it."""

    def __init__(
        self,
        service: Service,
        base_url: str,
        path: str,
        api_key: str,
        headers: Mapping[str, str],
        timeout: float,
        max_retries: int,
        client: httpx.AsyncClient | None,
    ) -> None:
        base = _parse_url(base_url)
        self.host = base.netloc.decode()
        folder = base.path.rstrip("/").removesuffix(service.version_path) + service.version_path
        self._service = service
        self._url = base.copy_with(path=f"{folder}/{path}")
        self._headers = {"content-type": "application/json", "accept": "text/event-stream"}
        self._headers |= service.headers(api_key)
        self._headers |= {name.lower(): value.strip() for name, value in headers.items()}
        self._secrets = _secrets(base, self._headers)
        self._timeout = httpx.Timeout(timeout, connect=5.0)
        self._max_retries = max_retries
        self._client = client

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[httpx.AsyncClient]:
        """Open a client for one turn, so that a runner needs no closing and works on any loop."""
        service = self._service
        has_key = "authorization" in self._headers or "x-api-key" in self._headers
        if self._url.host == httpx.URL(service.default_url).host and not has_key:
            raise ModelError(
                f"No API key. Set {service.key_variable}, "
                f"or point {service.url_variable} at a local server."
            )
        if not all(value.isascii() and value.isprintable() for value in self._headers.values()):
            raise ModelError("The API key or a header holds a character that HTTP cannot send.")
        if self._client:
            yield self._client
            return
        client = await asyncio.to_thread(lambda: httpx.AsyncClient(verify=_ssl_context()))
        async with client:
            yield client

    async def stream(
        self, client: httpx.AsyncClient, body: Mapping[str, Any]
    ) -> AsyncGenerator[Any, None]:
        """Post `body` and yield the data of each event."""
        content = orjson.dumps(json_copy(body, "request"))
        request = client.build_request(
            "POST", self._url, content=content, headers=self._headers, timeout=self._timeout
        )
        try:
            async with aclosing(await self._send(client, request)) as response:
                if not response.is_success or "event-stream" not in _content_type(response):
                    raise self._response_error(response.status_code, await response.aread())
                async with aclosing(EventSource(response).aiter_sse()) as stream:
                    async for event in stream:
                        if event.data:
                            yield DONE if event.data == "[DONE]" else parse_json(event.data)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            advice = "Check that the server is running and the base URL is right."
            raise self.failure(f"cannot be reached: {_reason(error)}", advice) from None
        except httpx.HTTPError as error:
            raise self.failure(f"broke off: {_reason(error)}") from None

    def reported_failure(
        self, what: str, report: Any, advice: str = "", status: int | None = None
    ) -> ModelError:
        """Build the error for a failure that the server has described in `report`."""
        what = f"{what}: {error_text(report) or 'no details'}"
        if is_overflow(report, status):
            return ContextOverflowError(str(self.failure(what, _OVERFLOW_ADVICE)), status)
        return self.failure(what, advice, status)

    def failure(self, what: str, advice: str = "", status: int | None = None) -> ModelError:
        """Build an error that is safe to show and store, hiding credentials that servers echo."""
        for secret in self._secrets:
            # Match a short placeholder key, like "x", only as a whole word.
            edge = r"\b" if len(secret) < 8 else ""
            what = re.sub(edge + re.escape(secret) + edge, "[hidden]", what)
        what = " ".join(what.split())
        what = re.sub(r"\bsk-[\w*-]{4,}", "[hidden]", what)
        what = what[:600].rstrip(".")
        return ModelError(f"The model server at {self.host} {what}. {advice}".strip(), status)

    def retry_waits(self) -> Iterator[float]:
        """Yield the seconds to wait before each retry."""
        for attempt in range(self._max_retries):
            yield min(0.5 * 2.0**attempt, 8.0) * random.uniform(0.75, 1.0)

    async def _send(self, client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
        for wait in self.retry_waits():
            try:
                response = await client.send(request, stream=True)
            except httpx.TransportError:
                pass
            else:
                if not _may_retry(response):
                    return response
                wait = _requested_wait(response.headers, wait)
                if wait > _LONGEST_RETRY_WAIT:
                    return response
                await response.aclose()
            await asyncio.sleep(wait)
        return await client.send(request, stream=True)

    def _response_error(self, status: int, body: bytes) -> ModelError:
        try:
            report = parse_json(body)
        except ValueError:
            report = body.decode(errors="replace")
        advice = _ADVICE.get(status, "").format(self._service.key_variable)
        if status < 400:
            advice = "That is not an event stream: check the base URL, which usually ends in /v1."
        return self.reported_failure(f"answered HTTP {status}", report, advice, status)


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    is_host = url.host and "%" not in url.host and (url.port or 0) < 2**16
    if url.scheme not in ("http", "https") or not is_host:
        raise ModelError("The base URL must look like http://localhost:11434/v1.")
    return url


def _secrets(url: httpx.URL, headers: Mapping[str, str]) -> list[str]:
    """List the credentials in the URL and headers, raw and encoded, longest first."""
    named = re.compile("auth|key|token|secret|cookie|sig", re.IGNORECASE)
    values = [
        value for name, value in (*url.params.items(), *headers.items()) if named.search(name)
    ]
    values += [value.rpartition(" ")[2] for value in values]  # Without a scheme, like "Bearer".
    if url.userinfo:
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        values += [url.password or url.username, login]
    forms = {form for value in values for form in (value, quote(value, ""), quote_plus(value))}
    return sorted(filter(None, forms), key=len, reverse=True)


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _content_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", ""))


def _reason(error: httpx.HTTPError) -> str:
    return str(error) or type(error).__name__


def _may_retry(response: httpx.Response) -> bool:
    if response.is_success:
        return False
    verdict = response.headers.get("x-should-retry")
    if verdict in ("true", "false"):
        return bool(verdict == "true")
    return response.status_code in (408, 409, 429) or response.status_code >= 500


def _requested_wait(headers: httpx.Headers, default: float) -> float:
    """Return the seconds that the server asks to wait before a retry."""
    milliseconds = headers.get("retry-after-ms", "")
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    after = headers.get("retry-after", "")  # Seconds, or a date.
    if _NUMBER.fullmatch(after):
        return float(after)
    try:
        return float(parsedate_to_datetime(after).timestamp() - time.time())
    except ValueError:
        return default
