"""The user's servers as seen from a sandbox, and the agent's as seen from inside and outside."""

import contextlib
import hashlib
import json
import re
import socket
import socketserver
import struct
import threading

import pytest

from harness import OPEN, TIMEOUT, UNLISTED, allow, eventually
from harness.live import LiveRun
from harness.ports import free_port, is_listening
from harness.sandbox import box_fixture

box = box_fixture(pytest.mark.nightly)

SPELLINGS = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"]
GREET = """
import socket, sys
for name in sys.argv[2:]:
    print(socket.create_connection((name.strip("[]"), int(sys.argv[1]))).recv(99).decode())
"""
# Sends back all that a client has sent, once that has ended.
ECHO = """
import socket, sys, threading
def echo(client):
    with client:
        client.sendall(client.makefile("rb").read())
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], 3000), family=family, backlog=1000)
print("up", flush=True)
while True:
    threading.Thread(target=echo, args=[server.accept()[0]]).start()
"""


@contextlib.contextmanager
def greeter(address="127.0.0.1"):
    """A server that speaks first, as those of MySQL and SSH do. Gives its port."""
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"hello")

    class Server(socketserver.TCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    with Server((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture
def bare(box):
    """Runs with no policy file."""
    box.gateway.config.unlink()
    return lambda flags, *command, **options: box.run(
        *command, flags=flags, agent=None, env={"POSTERN_CONFIG": None}, **options)


def echoed(port, data, host="127.0.0.1"):
    with socket.create_connection((host, port), TIMEOUT) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


# The user's servers


@pytest.mark.parametrize("named, address", [
    ("localhost", "127.0.0.1"), ("localhost", "::1"), ("127.0.0.1", "127.0.0.1"), ("[::1]", "::1"),
    ("db.localhost", "127.0.0.1")])
def test_a_tunnel_to_this_machine_works_under_every_name(bare, named, address):
    with greeter(address) as port:
        done = bare(["--allow", f"tcp://{named}:{port}"], "python3", "-c", GREET, port, *SPELLINGS)
    assert (done.stdout, done.stderr) == ("hello\n" * len(SPELLINGS), "")


@pytest.mark.parametrize("answer", [b"hello", b""])
def test_a_reset_is_a_failure_only_before_an_answer(bare, answer):
    def serve():
        with server.accept()[0] as client:
            client.recv(1)
            client.sendall(answer)
            client.recv(min(1, len(answer)))
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    program = """if True:
        import contextlib, socket, sys
        client = socket.create_connection(("localhost", int(sys.argv[1])))
        client.send(b"?")
        with contextlib.suppress(ConnectionError):
            client.send(client.recv(1))
            client.makefile("rb").read()"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        server.settimeout(TIMEOUT)
        threading.Thread(target=serve).start()
        done = bare(["--allow", f"tcp://localhost:{port}"], "python3", "-c", program, port)
    assert (done.stderr == "") == bool(answer), done.stderr


@pytest.mark.parametrize("named", ["localhost", "127.0.0.1"])
def test_p3_tls_in_such_a_tunnel_may_name_loopback_and_nothing_else(bare, origin, named):
    done = bare(["--allow", f"tcp://{named}:{origin.port}"], "sh", "-c", f"""
        for name in localhost 127.0.0.1 other.localhost; do
            curl -ks https://$name:{origin.port}/$name
        done""", status=35)
    assert origin.targets == ["/localhost", "/127.0.0.1"] and "host_mismatch" in done.stderr


def test_a_rule_may_use_the_machines_own_name(box):
    """The name leads to loopback, in namespaces of the test's own."""
    box.gateway.config.unlink()
    box.write("~/hosts", "127.0.1.1 desk\n")
    script = """
        ip link set lo up; hostname desk; mount --bind ~/hosts /etc/hosts
        python3 -m http.server 8000 >/dev/null 2>&1 &
        curl -so /dev/null --retry-connrefused --retry 30 --retry-delay 1 http://desk:8000/
        "$@" --allow http://desk:8000 --allow 'http://*:8000' -- \
            curl -so /dev/null -w '%{http_code} ' http://desk:8000/
        "$@" --allow 'http://*:8000' -- curl -s http://desk:8000/"""
    done = box.host("unshare", "-rnmupf", "--mount-proc", "--kill-child", "sh", "-ec", script, "sh",
                    box.postern, "run", env={"POSTERN_CONFIG": None, "PATH": "/usr/sbin:/usr/bin"})
    assert done.stdout.startswith("200 ") and "address_blocked" in done.stdout


@pytest.mark.parametrize("named", ["localhost", "127.0.0.1"])
def test_http_to_this_machine_works_under_every_name(bare, origin, named):
    hosts = [f"{name}:{origin.port}" for name in SPELLINGS]
    done = bare(["--allow", f"GET http://{named}:{origin.port}"],
                "curl", "-gfsS", *[f"http://{host}/" for host in hosts])
    assert (done.stdout, done.stderr) == ("ok" * len(hosts), "")
    assert [request.header("Host") for request in origin.requests] == hosts


def test_rules_with_two_spellings_of_one_port_both_work(bare, origin):
    first, second = f"http://localhost:{origin.port}/a", f"http://127.0.0.1:{origin.port}/b"
    bare(["--allow", first, "--allow", second], "curl", "-fsS", first, second)
    assert origin.targets == ["/a", "/b"]


@pytest.mark.parametrize("denied", SPELLINGS)
def test_p3_a_deny_rule_on_loopback_holds_under_every_name(bare, origin, denied):
    done = bare(["--allow", f"http://localhost:{origin.port}", "--deny", f"{denied}/admin/**"],
                "curl", "-gs", *[f"http://{name}:{origin.port}/admin/x" for name in SPELLINGS])
    assert done.stdout.count('"denied"') == len(SPELLINGS) and not origin.connections


OTHER_NAMES = ["127.0.0.2", "docs.example.test.localhost", socket.gethostname()]


@pytest.mark.parametrize("name", OTHER_NAMES, ids=["address", "site", "own"])
def test_p3_no_grant_beats_a_deny_under_another_name_of_this_machine(gateway, origin, name):
    session = gateway.start(allow(deny=["localhost/admin/**"])).session()
    gateway.run("allow", f"http://{name}:{origin.port}")
    assert session.get(f"http://{name}:{origin.port}/admin/x").header("Postern-Error") == "denied"
    assert "would bypass" in gateway.run("allow", f"tcp://{name}:{origin.port}", status=None).stderr
    assert not origin.connections


def test_p3_a_mapped_address_is_this_machine_too(gateway):
    gateway.configure(allow("http://[::ffff:0.0.0.0]:81", deny=["localhost/admin/**"]))
    url = "http://[::ffff:0.0.0.0]:81/admin/x"
    assert "verdict  deny" in gateway.run("explain", "coder", "GET", url, status=1).stdout


@pytest.mark.parametrize("key, entry", [
    ("mcp", {"server": "http://127.0.0.1:3000/mcp", "allow": ["read"]}),
    ("git", {"repo": "http://127.0.0.1:3000/a/b", "push": ["refs/heads/agent/*"]}),
    ("deny", "http://admin.localhost:3000")], ids=["mcp", "git", "site"])
def test_p3_no_tunnel_bypasses_a_check_under_another_name(gateway, key, entry):
    gateway.start({"agents": {"coder": {key: [entry]}}}).session()
    for name in ("localhost", "x.localhost"):
        assert "would bypass" in gateway.run("allow", f"tcp://{name}:3000", status=None).stderr


def test_p3_mcp_rules_hold_under_another_name_and_a_sites_rules_do_not(gateway, origin):
    session = gateway.start(allow(f"http://*.localhost:{origin.port}", deny=["admin.localhost"]), {
        "agents": {"coder": {"mcp": [{"server": f"http://{origin.address}/mcp", "allow": ["a"]}]}}
    }).session()
    url = f"http://x.localhost:{origin.port}"
    call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "drop"}}'
    session.request("POST", f"{url}/mcp", {"Content-Type": "application/json"}, call)
    assert session.get(f"{url}/page").body == b"ok" and origin.targets == ["/page"]


def test_p2_over_tls_the_host_header_must_spell_loopback_as_the_certificate_does(bare, origin):
    url = f"https://localhost:{origin.port}"
    done = bare(["--allow", url], "curl", "-s", "-H", f"Host: 127.0.0.1:{origin.port}", url)
    assert "host_mismatch" in done.stdout


def test_a_suggestion_says_when_a_name_is_the_users_machine(box, origin):
    done = box.sh(f"curl -s --noproxy '' http://docs.example.test.localhost:{origin.port}/")
    assert "user's own machine" in done.stdout and "on your own machine" in done.stderr


def test_p3_a_rule_for_localhost_opens_no_other_site_on_that_port(bare, origin):
    url = f"http://localhost:{origin.port}"
    flags = ["--allow", url, "--allow", f"http://shop.localhost:{origin.port}"]
    done = bare(flags, "sh", "-c", f"""
        for name in shop.localhost admin.localhost {OPEN}; do
            curl -s -H "Host: $name:{origin.port}" {url}
        done""")
    assert done.stdout.startswith("ok") and done.stdout.count('"not_allowed"') == 2
    assert origin.only().header("Host") == f"shop.localhost:{origin.port}"


def test_p3_a_wildcard_does_not_open_this_machine(bare, origin):
    done = bare(["--allow", f"http://*:{origin.port}"], "sh", "-c", f"""
        for name in localhost app.localhost; do
            curl -s --noproxy '' -x $http_proxy http://$name:{origin.port}/
        done""")
    assert done.stdout.count('"address_blocked"') == 2 and not origin.connections


# Refused connections


def test_refused_connections_are_listed_under_their_names_and_the_flags_work(box):
    """Both names are looked up before either is dialled, as an application's start often does."""
    program = """if True:
        import socket, sys
        places = [socket.getaddrinfo(name, port, socket.AF_INET)[0][4] for name, port in
                  [(sys.argv[1], 5432), (sys.argv[2], 6379), ("localhost", int(sys.argv[3]))]]
        for place in places:
            with socket.socket() as client:
                print(client.connect_ex(place) or client.recv(99).decode())"""
    with greeter() as port:
        box.gateway.configure({"network": {"pin": {f"{OPEN}:5432": f"127.0.0.1:{port}",
                                                   f"{UNLISTED}:6379": f"127.0.0.1:{port}"}}})
        done = box.python(program, OPEN, UNLISTED, port)
        rules = re.findall(r"^ *--allow '?([^\s']+)", done.stderr, re.M)
        wanted = [f"tcp://localhost:{port}", f"tcp://{OPEN}:5432", f"tcp://{UNLISTED}:6379"]
        assert sorted(rules) == wanted, done.stderr
        flags = [f"--allow={rule}" for rule in rules]
        again = box.python(program, OPEN, UNLISTED, port, flags=flags)
    assert (again.stdout, again.stderr) == ("hello\n" * 3, "")


def test_unlisted_ask_lists_a_connection_that_it_cannot_hold(box):
    done = box.run("curl", "--noproxy", "*", f"{UNLISTED}:81", flags=["--unlisted=ask"], status=7)
    assert f"--allow tcp://{UNLISTED}:81" in done.stderr


def test_a_grant_or_a_reload_opens_a_port_in_the_running_sandbox(box):
    box.write("greet.py", GREET)
    with greeter() as first, greeter() as second:
        box.gateway.configure({"network": {"pin": {f"{UNLISTED}:5432": f"127.0.0.1:{second}"}}})
        run = LiveRun(box)
        assert "refused" in run.sh(f"python3 greet.py {first} localhost")
        run.postern("allow", f"tcp://localhost:{first}")
        assert run.sh(f"python3 greet.py {first} localhost") == "hello"

        box.gateway.configure(allow(f"tcp://{UNLISTED}:5432"))
        box.hand_over()
        run.postern("reload")
        eventually(lambda: "capturing" not in run.session(), "the listener")
        assert run.sh(f"python3 greet.py 5432 {UNLISTED}") == "hello"
        assert "not_allowed" in run.sh(f"curl -s --noproxy '*' http://{UNLISTED}/")


@pytest.mark.parametrize("flags, port, cause", [
    ([], 3000, "in use"), (["--publish=0:3000"], 3000, "published"), ([], 18790, "gateway's own")])
def test_a_grant_says_when_the_sandbox_uses_the_port(box, flags, port, cause):
    run = LiveRun(box, *flags, command=["python3", "-c", ECHO, "127.0.0.1"])
    assert cause in run.postern("allow", f"http://localhost:{port}").stderr


def test_a_corrected_rule_takes_over_its_port(box):
    box.write("greet.py", GREET)
    with greeter() as port:
        run = LiveRun(box, "--allow", f"localhost:{port}")
        assert "only HTTPS" in run.said()
        assert "only HTTPS" in run.postern("allow", f"127.0.0.1:{port}").stderr
        for name in ("localhost", "127.0.0.1"):
            grant = json.loads(run.postern("allow", "--json", f"tcp://{name}:{port}").stdout)
            assert run.sh(f"python3 greet.py {port} localhost") == "hello"
            run.postern("allow", "--withdraw", grant["id"])
        assert "not_allowed" in run.sh(f"curl -s localhost:{port}")


def test_waiting_for_ones_own_server_is_no_refusal(box):
    unused, published = free_port(), free_port()
    places = [f"localhost:{unused}", f"localhost:{published}", f"{UNLISTED}:81"]
    done = box.run("curl", "--noproxy", "*", *places, flags=["--publish", published], status=7)
    assert [record["port"] for record in box.gateway.records("request")] == [81], done.stderr


def test_more_names_than_addresses_still_lead_to_the_gateway(box):
    urls = [f"http://name-{number}.example.test/" for number in range(20)]
    assert box.run("curl", "-s", "--noproxy", "*", *urls).stdout.count('"not_allowed"') == 20


# The agent's servers


def test_the_agent_reaches_its_own_server_by_any_local_name(box):
    done = box.sh("""
        python3 -m http.server --bind :: 3000 >/dev/null 2>&1 &
        curl -so /dev/null --retry-connrefused --retry 30 --retry-delay 1 localhost:3000
        for name in localhost 127.0.0.1 127.0.0.2 [::1] 0.0.0.0 $(hostname) app.localhost \
                localhost.localdomain ip6-localhost; do
            curl -gfsSo /dev/null http://$name:3000/
            python3 -c 'import requests, sys; requests.get(sys.argv[1]).raise_for_status()' \
                http://$name:3000/
        done""")
    assert done.stderr == "" and not box.gateway.records("request")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0"])
def test_a_published_server_answers_on_the_hosts_loopback_only(box, address):
    run = LiveRun(box, "--publish", "0:3000", command=["python3", "-c", ECHO, address])
    port = int(re.search(r"port 3000 is at http://localhost:(\d+)", run.said())[1])
    data = hashlib.shake_128().digest(5_000_000)
    assert echoed(port, data) == data and echoed(port, b"six", "::1") == b"six"
    with pytest.raises(ConnectionRefusedError):
        echoed(port, b"", "127.0.0.2")
    run.process.terminate()
    run.process.wait(TIMEOUT)
    assert not is_listening(port)


def test_more_clients_than_the_limit_wait_their_turn(box):
    port = free_port()
    LiveRun(box, "--publish", f"{port}:3000", command=["python3", "-c", ECHO, "127.0.0.1"])
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
                   for _ in range(600)]
        for number, client in enumerate(clients):
            client.sendall(b"%d" % number)
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == b"%d" % number


def test_a_port_is_reset_until_its_server_is_up(box):
    port = free_port()
    run = LiveRun(box, "--publish", port)
    with pytest.raises(OSError):
        assert echoed(port, b"early") == b"never"
    run.sh(f"echo page >index.html; python3 -m http.server {port} >/dev/null 2>&1 &")
    eventually(lambda: run.host(f"curl -s localhost:{port} || :") == "page\n", "the page")


@pytest.mark.parametrize("flags, message", [
    (["--publish", "0:18790"], "the gateway"),
    (["--publish", "0:3000", "--allow", "http://localhost:3000"], "your server"),
    (["--publish", "0.0.0.0:8080:3000"], "always listens on loopback"),
    *[(["--publish", text], "PORT or HOST_PORT:PORT") for text in ("0", "1:", ":1", "65536", "a")],
    (["--publish=0:1"] * 65, "over 64")], ids=lambda value: str(value)[:40])
def test_what_cannot_be_published_runs_nothing(box, flags, message):
    assert message in box.sh("touch ran", flags=flags, status=125).stderr
    assert not (box.workspace / "ran").exists()


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_that_is_taken_is_an_error_whose_advice_works(box, address):
    with greeter(address) as port:
        said = box.run("true", flags=["--publish", port], status=125).stderr
        assert "is at" in box.run("true", flags=re.search("`(.*)`", said)[1].split()).stderr


def test_p1_a_published_server_cannot_pass_on_a_hidden_file_that_it_has_read(box):
    program = """if True:
        import os, socket, time
        server = socket.create_server(("127.0.0.1", 3000))
        print("up", flush=True)
        client = server.accept()[0]
        client.sendall(b"joined")
        while not os.path.exists("go"):
            time.sleep(0.01)
        client.sendall(open(".env", "rb").read())
        os.write(2, b"sent")
        time.sleep(600)"""
    port = free_port()
    run = LiveRun(box, "--publish", f"{port}:3000", command=["python3", "-c", program])
    with socket.create_connection(("127.0.0.1", port), TIMEOUT) as client:
        assert client.recv(99) == b"joined"
        with run.stalled():
            run.host("echo KEY=made-up-value-1234 >.env; touch go")
            eventually(lambda: "sent" in run.said(), "the server's answer")
        with pytest.raises(ConnectionResetError):
            client.recv(99)
    run.await_freeze()
