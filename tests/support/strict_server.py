"""A model server on loopback that refuses what real servers are known to refuse.

The small real model enforces no pairing rules, and cannot be made to answer 401 or 429.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple


class Refusal(NamedTuple):
    status: int
    message: str
    headers: tuple = ()


class Call(NamedTuple):
    name: str
    arguments: str = "{}"


class Thought(NamedTuple):
    text: str


STALL = object()  # Ends a reply: the stream stays open and silent.


class StrictServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies = []  # Each a Refusal or a list of text, Call and Thought. Then always "ok".
        self.requests = []
        self.headers = []
        self.issued = set()
        self.ids = count()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        if not body.get("stream"):  # The OpenAI Agents SDK, in the manual.
            *_, done, completed = _responses_events(["ok"], server)
            response = {"id": "r", "output": [done["item"]], **completed["response"]}
            self._start(200, ("content-type", "application/json"))
            self.wfile.write(json.dumps(response).encode())
            return
        check, events = {
            "/v1/chat/completions": (check_chat, _chat_events),
            "/v1/messages": (check_messages, _messages_events),
        }.get(self.path.partition("?")[0], (check_responses, _responses_events))
        try:
            check(body, server.issued)
            reply = server.replies.pop(0) if server.replies else ["ok"]
        except (AssertionError, ValueError) as error:
            reply = Refusal(400, f"invalid request: {error}")
        if isinstance(reply, Refusal):
            self._start(reply.status, ("content-type", "application/json"), *reply.headers)
            self.wfile.write(json.dumps({"error": {"message": reply.message}}).encode())
            return
        self._start(200, ("content-type", "text/event-stream"))
        for event in events(reply, server):
            if event is STALL:
                server.closing.wait()
                return
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def _start(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()


def check_responses(body, issued):
    assert body["store"] is False, "would be stored"
    items = body["input"]
    unanswered, used, after_reasoning = set(), set(), False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("role") or item["type"]
        if kind == "reasoning":
            assert item.get("encrypted_content") in issued, "reasoning from elsewhere"
            assert following.get("id"), "reasoning without its following item"
            after_reasoning = True
        elif kind in ("assistant", "function_call"):
            assert after_reasoning or "id" not in item, "an item without its reasoning"
            assert not {"tool_calls", "reasoning"} & item.keys(), "unknown field"
        else:
            after_reasoning = False
        if kind == "function_call":
            assert isinstance(json.loads(item["arguments"]), dict), "arguments"
            assert item["call_id"] not in used, "repeated call id"
            used.add(item["call_id"])
            unanswered.add(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in unanswered, "a result without its call"
            unanswered.remove(item["call_id"])
    assert not unanswered, "a call without its result"


def check_chat(body, issued):
    unanswered = set()
    assert all(each["role"] != "system" for each in body["messages"][1:]), "a late system message"
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in unanswered, "a result without its call"
            assert isinstance(message["content"], str), "a result that is not text"
            unanswered.remove(message["tool_call_id"])
            continue
        assert not unanswered, "a call without its result"
        assert message["role"] in ("system", "user", "assistant"), "unknown role"
        assert message["content"] is not None or message.get("tool_calls"), "an empty message"
        assert message.get("reasoning_content", None) in {None, "", *issued}, "foreign reasoning"
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments"
            assert call["id"] not in unanswered, "repeated call id"
            assert len(call["id"]) <= 40, "call id too long"
            unanswered.add(call["id"])
    assert not unanswered, "a call without its result"


def check_messages(body, issued):
    assert json.dumps(body).count('"cache_control"') <= 4, "too many cache marks"
    unanswered, used = [], set()
    for number, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert (message["role"], bool(blocks)) == (("user", "assistant")[number % 2], True)
        results = [each.get("tool_use_id") for each in blocks if each["type"] == "tool_result"]
        assert results == unanswered == [e.get("tool_use_id") for e in blocks[: len(results)]]
        unanswered = [each["id"] for each in blocks if each["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", id) and id not in used for id in unanswered)
        used.update(unanswered)
        for block in blocks:
            assert block["type"] != "text" or block["text"].strip(), "blank text"
            assert block["type"] != "thinking" or block["signature"] in issued, "a bad signature"
    assert not unanswered, "a call without its result"


def _messages_events(reply, server):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 2}
    yield {"type": "message_start", "message": {"usage": {**usage, "output_tokens": 1}}}
    for index, part in enumerate(reply):
        if isinstance(part, Thought):
            server.issued.add(signature := f"signed {part.text}")
            block, deltas = (
                {"type": "thinking"},
                [{"thinking": part.text}, {"signature": signature}],
            )
        elif isinstance(part, Call):
            block = {"type": "tool_use", "id": f"toolu_{next(server.ids)}", "name": part.name}
            deltas = [{"partial_json": part.arguments[:1]}, {"partial_json": part.arguments[1:]}]
        else:
            block, deltas = {"type": "text", "text": ""}, [{"text": part}]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": e} for e in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"output_tokens": 2},
    }
    yield {"type": "message_stop"}


def _responses_events(reply, server):
    for part in reply:
        id = f"item_{next(server.ids)}"
        if part is STALL:
            yield part
        elif isinstance(part, Thought):
            server.issued.add(f"sealed {id}")
            yield {"type": "response.reasoning_summary_text.delta", "delta": part.text}
            summary = [{"type": "summary_text", "text": part.text}]
            item = {"type": "reasoning", "summary": summary, "encrypted_content": f"sealed {id}"}
        elif isinstance(part, Call):
            item = {"type": "function_call", "call_id": f"call_{id}", **part._asdict()}
            yield {"type": "response.output_item.added", "item": {**item, "id": id}}
            delta = {"item_id": id, "delta": part.arguments}
            yield {"type": "response.function_call_arguments.delta", **delta}
        else:
            yield {"type": "response.output_text.delta", "delta": part}
            if STALL in reply:
                continue
            content = [{"type": "output_text", "text": part}]
            item = {
                "type": "message",
                "role": "assistant",
                "content": content,
                "phase": "final_answer",
            }
        yield {"type": "response.output_item.done", "item": {**item, "id": id}}
    usage = {"input_tokens": 10, "output_tokens": 2}
    yield {"type": "response.completed", "error": None, "response": {"usage": usage}}


def _chat_events(reply, server):
    for index, part in enumerate(reply):
        if part is STALL:
            yield part
        elif isinstance(part, Thought):
            server.issued.add(part.text)
            delta = {"reasoning_content": part.text}
        elif isinstance(part, Call):
            call = {"index": index, "id": f"call_{next(server.ids)}", "function": part._asdict()}
            delta = {"tool_calls": [call]}
        else:
            delta = {"content": part}
        yield {"choices": [{"index": 0, "delta": delta}], "error": None}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    yield {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
