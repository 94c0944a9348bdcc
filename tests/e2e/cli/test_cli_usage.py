"""Help, errors and exit statuses, with no gateway running."""

import contextlib
import json
import re
import socket
import subprocess
import threading

import pytest

from harness import BUILD, TIMEOUT


def test_version(gateway):
    assert re.fullmatch(r"postern \d+\.\d+\.\d+\n", gateway.run("--version").stdout)


def test_every_command_has_help(gateway):
    names = re.findall(r"^  (\w+(?: \w+)?)  ", gateway.run("--help").stdout, re.M)
    assert {"serve", "session new", "token", "audit verify"} <= set(names)
    for name in names:
        text = gateway.run(*name.split(), "--help").stdout
        assert text.startswith(f"Usage: postern {name} ")
        assert text == gateway.run("help", *name.split()).stdout
        flags = re.findall(r"^  (--[\w-]+)", text, re.M)
        assert {"--config", "--state", "--help"} <= set(flags)


@pytest.mark.parametrize("words, said", [
    ([], "Commands:"),
    (["session"], "session narrow"),
    (["srve"], 'did you mean "serve"'),
    (["\x1b[2J"], r"\x1b[2J"),
    (["serve", "--lisen", "x"], "did you mean --listen"),
    (["serve", "--listen", "8790"], "ADDR:PORT"),
    (["serve", "--listen", "127.0.0.1:65536"], "ADDR:PORT"),
    (["session", "new"], "needs AGENT"),
    (["session", "new", "coder", "--ttl", "soon"], "--ttl"),
    (["session", "new", "coder", "--ttl", "0"], "--ttl"),
    (["session", "new", "coder", "--dir", ""], "--dir"),
    (["session", "new", "coder", "--scope", "\udcff"], "UTF-8"),
    (["session", "new", "coder", "--role", "\udcff"], "UTF-8"),
    (["session", "narrow", "--instance", "x"], "ID"),
    (["token", "api", "--ttl", "1500ms"], "whole number of seconds"),
    (["token", "api", "--uses", "0"], "--uses"),
    (["token", "api", "--uses", "-1"], "--uses"),
])
def test_bad_usage_is_status_2(gateway, words, said):
    done = gateway.run(*words, status=2)
    assert said in done.stderr and not done.stdout
    assert not gateway.state.exists()


@pytest.mark.parametrize("line", [
    "session new coder", "session list", "session end x", "session renew x", "session narrow x",
    "reload", "reload --instance 0123456789ab", "token api", "session narrow",
])
def test_with_nothing_running_the_cure_is_named(gateway, line):
    done = gateway.run(*line.split(), status=1)
    assert re.search("`postern (serve|session new)`", done.stderr) and not done.stdout
    assert not gateway.state.exists()


def test_lost_output_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BUILD / "postern", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"cannot write" in done.stderr


def test_a_bad_proxy_address_is_not_quoted(gateway):
    done = gateway.run("token", "api", env={"HTTP_PROXY": "socks://a:hunter2@[x"}, status=1)
    assert "HTTP_PROXY is not of the form" in done.stderr and "hunter2" not in done.stderr


def answer(status, document):
    return f"HTTP/1.1 {status} X\r\n\r\n{json.dumps(document)}".encode()


@pytest.mark.parametrize("sent, said", [
    (b"", "no answer"),
    (b"SSH-2.0\r\n\r\n", "not HTTP"),
    (b"HTTP/1.1 201 X\r\nServer", "cut short"),
    (b"HTTP/1.1 201 X\r\nContent-Length: 99\r\n\r\n{}", "cut short"),
    (b"HTTP/1.1 201 X\r\n\r\n<html>", "not JSON"),
    (b"HTTP/1.1 502 X\r\n\r\n<html>", "502"),
    (answer(201, {"token": "\x1b[2J"}), "no token"),
    (answer(403, {"message": "no\x1b[2J", "hint": "ask"}), r"no\x1b[2J; ask"),
    (None, "over the limit"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_an_odd_answer_is_an_error_and_stays_text(gateway, sent, said):
    def serve(listener):
        with listener.accept()[0] as client, contextlib.suppress(ConnectionError):
            client.recv(65536)
            client.sendall(bytes(65 << 20) if sent is None else sent)

    path = str(gateway.home / "odd.sock")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        server = threading.Thread(target=serve, args=[listener])
        server.start()
        done = gateway.run("token", "api", env={"POSTERN_SOCKET": path}, status=1)
        server.join()
    assert said in done.stderr and "\x1b" not in done.stderr and not done.stdout
