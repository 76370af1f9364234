"""A model server on a mock transport, for what no local server sends or refuses."""

import json

import httpx

from apeira import chat, create_agent, run, tool, user

look = tool(lambda: "seen", name="look")


def stream(*events):
    text = "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
    return httpx.Response(200, headers={"content-type": "text/event-stream"}, text=text)


def deltas(*parts, reason="stop"):
    return stream(
        *({"choices": [{"delta": each}]} for each in parts),
        {"choices": [{"finish_reason": reason}]},
    )


class Provider:
    """Gives its answers in order, and then "ok" on the chat API."""

    def __init__(self, *answers, api=chat, base_url="http://127.0.0.1:9/v1", **options):
        self.answers, self.requests, self.sent = list(answers), [], []
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        runner = api("m", base_url=base_url, api_key="key", http_client=client, max_retries=0)
        self.agent = create_agent(runner=runner, tools=[look], **options)

    def _answer(self, request):
        self.requests.append(request)
        self.sent.append(json.loads(request.content))
        return self.answers.pop(0) if self.answers else deltas({"content": "ok"})

    def ask(self, **options):
        return run(self.agent, user("Go"), **options)
