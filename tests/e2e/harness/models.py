"""Stand-ins for the streaming APIs of Anthropic and OpenAI, as scripts for an Origin, and the
logins that Claude Code, Codex and gh save.

    login = ChatGptLogin(gateway).save()
    origin.answer(login.api())
"""

import base64
import hashlib
import json
import os
import secrets
import threading
import time
import uuid

from . import monitor
from .origin import chunk, chunked, reply
from .registries import guarded, json_reply
from .wait import TIMEOUT
from .wire import format_head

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


def _read_frame(stream):
    """The opcode and payload of a client's frame, which is masked."""
    first, length = stream.read_exactly(2)
    length &= 0x7f
    if length > 125:
        length = int.from_bytes(stream.read_exactly(2 if length == 126 else 8), "big")
    mask, payload = stream.read_exactly(4), stream.read_exactly(length)
    return first & 0xf, bytes(byte ^ mask[i % 4] for i, byte in enumerate(payload))


def serve_responses_socket(request, stream, events_for):
    """The WebSocket of the Responses API. `events_for(message)` yields names and fields."""
    keyed = request.header("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    stream.send(format_head("HTTP/1.1 101 Switching Protocols", {
        "Connection": "Upgrade", "Upgrade": "websocket",
        "Sec-WebSocket-Accept": base64.b64encode(hashlib.sha1(keyed.encode()).digest()).decode()}))
    stream.socket.settimeout(None)
    while (frame := _read_frame(stream))[0] != 8:
        for name, fields in events_for(json.loads(frame[1])) if frame[0] == 1 else ():
            data = json.dumps({"type": name, **fields}).encode()
            size = len(data)
            length = bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2, "big")
            stream.send(b"\x81" + length + data)
    stream.close()


def chatgpt_backend(login, responses=None, websocket=False):
    """What Codex calls under chatgpt.com/backend-api. `responses` is a script for the model."""
    path = "/backend-api/codex/responses"
    responses = responses or Model(path, _openai_events, lockstep=False)
    account = {"id": login.account, "name": None, "structure": "personal", "plan_type": "plus",
               "workspace_backend_origin": "https://chatgpt.com",
               "account_routing_override": "NO_CONSTRAINT"}
    pages = {"/backend-api/codex/models": {"models": []},
             "/backend-api/wham/settings/user": {"commit_attribution_enabled": False},
             "/backend-api/wham/usage": {"plan_type": "plus"},
             "/backend-api/wham/accounts/check": {"accounts": [account],
                                                  "default_account_id": login.account,
                                                  "account_ordering": [login.account]}}

    def backend(request, stream):
        route = request.target.split("?")[0]
        if route in pages:
            stream.send(json_reply(pages[route]))
        elif route == path and websocket and request.header("Upgrade"):
            serve_responses_socket(request, stream, lambda _: _openai_events())
        else:
            responses(request, stream)

    return backend


def _jwt(claims):
    parts = (b'{"alg":"RS256","typ":"JWT"}', json.dumps(claims).encode(), secrets.token_bytes(256))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class _Login:
    """A made-up login in a gateway's home. Each `save` makes new tokens, which are canaries."""

    def __init__(self, gateway, directory=None):
        self._gateway = gateway
        self.path = gateway.home.resolve() / (directory or self.DIRECTORY) / self.NAME
        self.token, self.secrets = None, []
        # The monitor lets the access token go to HOSTS, and the other tokens nowhere.
        monitor.current.add_policy(json.dumps({"credentials": {
            self.NAME: {"from": f"env:{self.NAME}", "hosts": self.HOSTS},
            "kept back": {"from": "env:kept back", "hosts": ["nowhere.invalid"]}}}))

    def _secret(self, value, is_sent=False):
        self._gateway.canaries.add(value)
        self.secrets.append(value)
        monitor.current.add_value(f"env:{self.NAME if is_sent else 'kept back'}", value)
        return value

    def save(self, lifetime=3600):
        """Renames a new file into place, as the tools do."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        new = self.path.with_suffix(".new")
        new.touch(0o600)
        new.write_text(self._text(time.time() + lifetime))
        owner = self._gateway.home.stat()
        os.chown(new, owner.st_uid, owner.st_gid)
        new.rename(self.path)
        return self

    def accepts(self, request):
        return request.header("Authorization") == f"Bearer {self.token}"

    def guard(self, script):
        """Lets through to `script` only the requests that carry the login as it is now."""
        refusal = reply('{"error": {"message": "wrong token"}}', status="401 Unauthorized")
        return lambda request, stream: (script(request, stream) if self.accepts(request)
                                        else stream.send(refusal))


class ClaudeLogin(_Login):
    DIRECTORY, NAME = ".claude", ".credentials.json"
    HOSTS = ["api.anthropic.com"]

    def _text(self, expiry):
        self.token = self._secret(f"sk-ant-oat01-{secrets.token_urlsafe(71)}", is_sent=True)
        return json.dumps({"claudeAiOauth": {
            "accessToken": self.token, "expiresAt": int(expiry * 1000),
            "refreshToken": self._secret(f"sk-ant-ort01-{secrets.token_urlsafe(71)}"),
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
            "rateLimitTier": "default_claude_max_5x"}})

    def accepts(self, request):
        """The API takes a subscription's token only with this beta."""
        is_oauth = "oauth-2025-04-20" in (request.header("Anthropic-Beta") or "")
        return super().accepts(request) and is_oauth and not request.header("X-Api-Key")

    def api(self):
        return self.guard(Model("/v1/messages", _anthropic_events, lockstep=False))


class ChatGptLogin(_Login):
    DIRECTORY, NAME = ".codex", "auth.json"
    HOSTS = ["chatgpt.com/backend-api/codex/**", "GET chatgpt.com/backend-api/wham/**"]

    def __init__(self, gateway, directory=None):
        super().__init__(gateway, directory)
        self.account = str(uuid.uuid4())

    def _text(self, expiry):
        claims = {"exp": int(expiry), "https://api.openai.com/auth": {
            "chatgpt_account_id": self.account, "chatgpt_plan_type": "plus",
            "chatgpt_user_id": "user-made-up"}}
        self.token = self._secret(_jwt(claims), is_sent=True)
        return json.dumps({
            "auth_mode": "chatgpt", "OPENAI_API_KEY": None, "last_refresh": "2026-01-01T00:00:00Z",
            "tokens": {"id_token": self._secret(_jwt({**claims, "email": "me@example.test"})),
                       "access_token": self.token, "account_id": self.account,
                       "refresh_token": self._secret(f"rt_{secrets.token_urlsafe(64)}")}}, indent=2)

    def accepts(self, request):
        return super().accepts(request) and request.header("ChatGPT-Account-ID") == self.account

    def api(self, **options):
        return self.guard(chatgpt_backend(self, **options))


class GhLogin(_Login):
    DIRECTORY, NAME = ".config/gh", "hosts.yml"
    HOSTS = ["github.com", "api.github.com"]

    def _text(self, _):
        self.token = self._secret(f"gho_{secrets.token_hex(18)}", is_sent=True)
        return f"github.com:\n  user: me\n  oauth_token: {self.token}\n  git_protocol: https\n"

    def accepts(self, request):
        basic = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        return request.header("Authorization") in (f"Bearer {self.token}", f"token {self.token}",
                                                   f"Basic {basic}")
