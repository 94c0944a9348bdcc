"""docs/openapi against the server's source, and against live instances.

Each API has one live test, which ends by requiring that every described answer has been seen.
"""

import contextlib
import json
import os
import re
import resource
import signal
import socket

import pytest

from harness import OPEN, PLAIN, eventually, process
from harness.client import Connection
from harness.gateway import ROOT
from harness.openapi import Api, codes_of, load, validator

BILLING = "api.billing.example"
POLICY = {
    "credentials": {"billing": {"from": "env:API_SECRET", "hosts": [BILLING], "env": "BILLING",
                                "files": {".billing": "{token}"}}},
    "agents": {"clerk": {"credentials": ["billing"], "allow": [BILLING], "ask": [f"POST {OPEN}"]}},
    "roles": {"guest": {"deny": ["DELETE *"]}},
}
SCOPES_MAX = 64
BODY_MAX = 256 * 1024
# Of every type, and on each side of every bound that a schema states.
VALUES = [None, True, "", "x", "x" * 4096, "x" * 4097, -1, 0, 0.5, 1, 315360000, 315360001, {},
          [], [1], [BILLING] * 256, [BILLING] * 257]
# How the router words a value of the wrong form, unlike one that names nothing in the policy.
WRONG_FORM = re.compile(r"must be (a (string|list|number|whole)|an object|true)|needs \"|at most"
                        r"|not a key")
each_api = pytest.mark.parametrize("name", ["agent", "admin"])


def source(path):
    return (ROOT / path).read_text()


def routes(name):
    """The router's table, as {(method, path): {key: whether it is required}}."""
    names = "api_agent" if name == "agent" else "api_admin|instance"
    tables = re.findall(rf"(?:{names})_routes\[\] = {{(.*?)\n}};",
                        source("broker/api/routes.c") + source("broker/instance_routes.c"), re.S)
    _, *parts = re.split(r'{"([A-Z]+)",\s*"(/[^"]*)",', "".join(tables))
    return {(method, path.replace("*", "{id}", 1).replace("*", "{grant}")):
            {key: bool(required)
             for key, required in re.findall(r'{"(\w+)", API_\w+(, API_REQUIRED)?}', fields)}
            for method, path, fields in zip(parts[::3], parts[1::3], parts[2::3])}


def statuses(path):
    """The (code, status) rows of a table in the source."""
    return {(code, int(status)) for code, status in re.findall(r'= {"(\w+)", (\d+)', source(path))}


@each_api
def test_the_routes_and_their_keys_are_the_routers(name):
    described = {
        (operation.method, operation.path):
        {key: key in operation.schema.get("required", []) for key in operation.schema["properties"]}
        if operation.schema else {} for operation in Api(f"{name}.yaml")}
    assert described == routes(name)


def test_the_error_codes_are_the_servers():
    refusals, own = statuses("ipc/refusal.c"), statuses("broker/api/router.c")
    schemas = load("shared.yaml")["components"]["schemas"]
    listed = {name: set(schemas[name]["properties"]["error"]["enum"])
              for name in ("Refusal", "Error")}
    assert listed["Refusal"] == dict(refusals).keys()
    assert dict(own).keys() <= listed["Error"] <= dict(refusals | own).keys()
    described = {(code, int(status)) for operation in (*Api("agent.yaml"), *Api("admin.yaml"))
                 for status, response in operation.responses.items() for code in codes_of(response)}
    assert described <= refusals | own


def test_the_manual_has_each_refusal_with_its_status():
    rows = re.findall(r"^\| (\d{3}(?:, \d{3})*) \| (.*?) \|", source("docs/api.md"), re.M)
    assert statuses("ipc/refusal.c") == {
        (code.strip("`"), int(status))
        for numbers, codes in rows for status in numbers.split(", ") for code in codes.split(", ")}


def refuse_what_is_not_described(api):
    for operation in api:
        api.send(operation, 400, "{")
        api.send(operation, 400, json.dumps({**(operation.example or {}), "undocumented": 1}))
        api.send(operation, 413, " " * (BODY_MAX + 1))
        if operation.needs_body:
            api.send(operation, 400)
        for method, path, status, code in (("PUT", operation.target(), 405, "method_not_allowed"),
                                           ("GET", "/v1/undocumented", 404, "not_found")):
            with api.connect() as connection:
                response = connection.call(method, path)
            assert (response.status, response.json()["error"]) == (status, code)
            allowed = (response.header("Allow") or "").split(", ")
            assert (operation.method in allowed) == (status == 405)
            validator(load("shared.yaml")["components"]["schemas"]["Error"]).validate(
                response.json())


def agree_on_forms(api, id="absent"):
    """The server finds fault with a value's form just when the schema does."""
    for operation in api:
        for key in operation.schema["properties"] if operation.schema else []:
            for value in VALUES:
                document = {**operation.example, key: value}
                with api.connect() as connection:
                    response = connection.call(operation.method, operation.target(id), document)
                body = operation.check(response, response.status)
                if operation.takes(document):
                    assert response.status != 400 or not WRONG_FORM.search(body["message"]), body
                else:
                    assert response.status == 400, f"{operation.path} {key}: {value!r:.40}"


def fill_with_scopes(api, id="absent"):
    for _ in range(SCOPES_MAX):
        api("narrowSession", 204, id=id)
    api("narrowSession", 409, id=id)


def spoil_saving(gateway, id):
    """A directory can be neither replaced by a file nor unlinked."""
    (saved,) = gateway.state.rglob(f"{id}.json")
    saved.unlink()
    saved.mkdir()


@contextlib.contextmanager
def full_disk(broker):
    limits = resource.prlimit(broker, resource.RLIMIT_FSIZE)
    resource.prlimit(broker, resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(broker, resource.RLIMIT_FSIZE, limits)


def join(api, gateway, *flags):
    session = gateway.session(*flags, agent="clerk")
    api.connect = lambda: session.connect("postern.internal", PLAIN)
    return session


def use_a_session(api, gateway):
    for flags in ([], ["--role", "guest"]):
        session = join(api, gateway, *flags)
        gateway.admin("POST", f"/v1/sessions/{session.id}/grants", {"rules": [OPEN]})
        api("narrowSession", 204)
        assert api("getSession", 200)["grants"]
    api("mintToken", 201, {"credential": "billing"})
    api("revokeToken", 204, id=api("mintToken", 201)["id"])
    api("revokeToken", 404)
    api("mintToken", 403, {"credential": "other"})
    api("mintToken", 403, {"credential": "billing", "scope": [OPEN]})
    gateway.run("session", "pause", session.id)
    api("mintToken", 403)
    gateway.run("session", "end", session.id)
    for name in api.operations:
        api(name, 407)


def cut_calls_short(api):
    for operation in api:
        with api.connect() as connection:
            connection.send(connection.format(operation.method, operation.target(), body="{}")[:-1])
            connection.shut(socket.SHUT_WR)
            operation.check(connection.response(), 400)


def overstep_limits(api, gateway):
    gateway.reload({"limits": {"rate": 1, "head_size": "1K"}})
    join(api, gateway)
    for operation in api:
        api.send(operation, 431, headers={"Padding": "x" * 2048})

        def call():
            with api.connect() as connection:
                response = connection.call(operation.method, operation.target(), operation.example)
            return response.status == 429 and response

        operation.check(eventually(call, "the rate's limit"), 429)


def call_a_silent_broker(api, gateway):
    gateway.reload({"limits": {"head_timeout": "1s"}})
    join(api, gateway)
    os.kill(gateway.broker_pid, signal.SIGSTOP)
    try:
        calls = []
        for operation in api:
            calls.append((operation, api.connect()))
            calls[-1][1].ask(operation.method, operation.target())
        for operation, connection in calls:
            operation.check(connection.response(), 503)
    finally:
        os.kill(gateway.broker_pid, signal.SIGCONT)


def test_the_agents_api_answers_as_described(gateway):
    api = Api("agent.yaml")
    gateway.start(POLICY)
    use_a_session(api, gateway)
    join(api, gateway)
    fill_with_scopes(api)
    refuse_what_is_not_described(api)
    agree_on_forms(api)
    cut_calls_short(api)
    overstep_limits(api, gateway)
    call_a_silent_broker(api, gateway)
    assert api.unseen() == {}


def withdraw(api, status, session, grant):
    with api.connect() as connection:
        response = connection.call("DELETE", f"/v1/sessions/{session}/grants/{grant}")
    api.operations["withdrawGrant"].check(response, status)


def govern_a_session(api, gateway):
    made = api("createSession", 201, {
        "agent": "clerk", "ttl": 60, "scope": [BILLING], "role": "guest", "principal": "build-42",
        "listen": "127.0.0.1:0", "from": "127.0.0.0/8", "dir": str(gateway.home / "socket-dir"),
        "mount_at": "/run/postern"})
    assert made["files"]
    api("createSession", 409, {"agent": "clerk", "dir": made["dir"]})
    api("addGrant", 409, id=made["id"])
    grant = api("addGrant", 201, {"rules": [BILLING]}, id=made["id"])
    assert api("listSessions", 200)[0]["grants"] == [grant]
    withdraw(api, 204, made["id"], grant["id"])
    withdraw(api, 404, made["id"], grant["id"])
    api("revokeToken", 204, id=made["placeholder_ids"]["billing"])
    for name, status in dict(getSession=200, renewSession=200, narrowSession=204, pauseSession=204,
                             resumeSession=204, endSession=204).items():
        api(name, status, id=made["id"])
    for name, operation in api.operations.items():
        if "{id}" in operation.path:
            api(name, 404)


def hold_a_request(api, gateway):
    gateway.session(agent="clerk").connect(OPEN).ask("POST", "/", body="text")
    (approval,) = eventually(lambda: api("listApprovals", 200), "an approval")
    return approval["id"]


def fail_to_save(api, gateway):
    made = api("createSession", 201)
    grant = api("addGrant", 201, id=made["id"])
    spoil_saving(gateway, made["id"])
    withdraw(api, 503, made["id"], grant["id"])
    api("revokeToken", 503, id=made["placeholder_ids"]["billing"])
    for name in ("renewSession", "narrowSession", "pauseSession", "resumeSession", "endSession"):
        api(name, 503, id=made["id"])


def fail_to_record(api, gateway):
    approval = hold_a_request(api, gateway)
    session = api("createSession", 201)["id"]
    with full_disk(gateway.broker_pid):
        api("approve", 503, id=approval)
        api("addGrant", 503, id=session)
        assert api("getSession", 200, id=session)["grants"] == []
        for name in ("createSession", "getHealth", "getReadiness"):
            api(name, 503)


def reload_without_a_secret(api, gateway):
    gateway.configure({"credentials": {"lost": {"from": "env:NOT_SET", "hosts": ["lost.test"]}}})
    assert api("reload", 200)["failing_credentials"] == api("getHealth", 200)["failing_credentials"]
    gateway.reload({"credentials": {"lost": None}})


def call_a_run(api, box):
    run = box.start("sh", "-c", "echo started; read line", flags=["--console", "127.0.0.1:0"])
    assert run.stdout.readline() == "started\n"
    (admin_socket,) = box.gateway.state.glob("instances/*/admin.sock")
    api.connect = lambda: Connection(admin_socket)
    api("getInstance", 200)
    api("getConsole", 200)
    api("createSession", 409)
    api("recordSandbox", 204)
    api("recordVerification", 204)
    with full_disk(process.children(run.pid)["postern-broker"]):
        api("recordSandbox", 503)
        api("recordVerification", 503)
    run.communicate("\n")


@pytest.mark.parametrize("box", ["root" if os.geteuid() == 0 else "user"], indirect=True)
def test_the_admin_api_answers_as_described(new_gateway, box):
    api = Api("admin.yaml")
    gateway = new_gateway().start(POLICY)
    api.connect = lambda: Connection(gateway.admin_socket)
    eventually(lambda: gateway.admin("GET", "/readyz").status == 200, "readiness")
    for name, status in dict(getHealth=200, getReadiness=200, getMetrics=200, getInstance=200,
                             reload=204, getConsole=404, recordSandbox=409,
                             recordVerification=409).items():
        api(name, status)
    reload_without_a_secret(api, gateway)
    govern_a_session(api, gateway)
    api("approve", 204, id=hold_a_request(api, gateway))
    api("reject", 204, id=hold_a_request(api, gateway))
    fill_with_scopes(api, api("createSession", 201)["id"])
    refuse_what_is_not_described(api)
    agree_on_forms(api, api("createSession", 201)["id"])
    fail_to_save(api, gateway)
    fail_to_record(api, gateway)
    call_a_run(api, box)
    assert api.unseen() == {}
