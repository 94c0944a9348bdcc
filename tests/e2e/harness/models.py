"""Stand-ins for the streaming APIs of Anthropic and OpenAI, as scripts for an Origin."""

import json
import threading

from .origin import chunk, chunked, reply
from .registries import guarded, json_reply
from .wait import TIMEOUT

WORDS = ["Hello,", " world."]
ANSWER = "".join(WORDS)


def _anthropic_events():
    usage = {"input_tokens": 1, "output_tokens": 2}
    yield "message_start", {"message": {
        "id": "msg_1", "type": "message", "role": "assistant", "model": "stand-in", "content": [],
        "stop_reason": None, "stop_sequence": None, "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}
    for word in WORDS:
        yield "content_block_delta", {"index": 0, "delta": {"type": "text_delta", "text": word}}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": usage}
    yield "message_stop", {}


def _openai_events():
    response = {"id": "resp_1", "object": "response", "model": "stand-in", "output": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    yield "response.created", {"response": response}
    yield "response.output_item.added", {"output_index": 0, "item": item}
    for word in WORDS:
        yield "response.output_text.delta", {**place, "delta": word}
    item = {**item, "content": [{"type": "output_text", "text": ANSWER, "annotations": []}]}
    yield "response.output_item.done", {"output_index": 0, "item": item}
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    yield "response.completed", {"response": {**response, "output": [item], "usage": usage}}


class Model:
    """Gives ANSWER to any prompt.

    With `lockstep` it holds back the last word until the client has listed the models. A client
    that does so on seeing the first word thus finishes only if the answer really streams.
    """

    def __init__(self, path, events, lockstep):
        self._path, self._events = path, events
        self._may_finish = threading.Event()
        if not lockstep:
            self._may_finish.set()

    def __call__(self, request, stream):
        route = request.method, request.target.split("?")[0]
        if route == ("POST", self._path):
            self._answer(stream)
        elif route == ("GET", "/v1/models"):
            self._may_finish.set()
            stream.send(json_reply({"object": "list", "data": [], "has_more": False}))
        elif request.header("Upgrade"):
            stream.send(reply(status="426 Upgrade Required"))  # "use plain HTTP", to Codex
        else:
            stream.send(reply("{}", status="404 Not Found"))

    def _answer(self, stream):
        stream.send(chunked({"Content-Type": "text/event-stream"}))
        for name, fields in self._events():
            data = json.dumps({"type": name, **fields})
            if f'"{WORDS[-1]}"' in data:
                assert self._may_finish.wait(TIMEOUT), "the first word never reached the client"
            stream.send(chunk(f"event: {name}\ndata: {data}\n\n"))
        stream.send(chunk())


def anthropic_api(key, lockstep=False):
    return guarded(Model("/v1/messages", _anthropic_events, lockstep), f"Bearer {key}", key)


def openai_api(key, lockstep=False):
    return guarded(Model("/v1/responses", _openai_events, lockstep), f"Bearer {key}")
