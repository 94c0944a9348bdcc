"""A broker that replaces a dead one serves by the last policy that was loaded."""

import os
import resource
import shutil
import signal

import pytest

from harness import API, OPEN, UNLISTED, allow, credential, eventually, process, refused
from harness.sources import attempt, put, sent
from test_services import MIRROR, fake_client, serving

VALUE = "canary-first-7Hq2LmX9"
DENY = {"agents": {"coder": {"deny": [f"{OPEN}/secret"]}}}


def replace_broker(gateway):
    starts = gateway.stderr.count("ready on")
    gateway.kill_child("postern-broker")
    eventually(lambda: gateway.stderr.count("ready on") > starts, "a broker that is ready")


@pytest.mark.parametrize("change", [
    lambda gateway: gateway.config.write_text("agnets: [\n"),
    lambda gateway: gateway.config.unlink(),
    lambda gateway: gateway.configure(allow(OPEN, UNLISTED, deny=[])),
], ids=["invalid", "removed", "edited"])
def test_the_file_is_not_read_again(gateway, session, change):
    gateway.reload(DENY)
    change(gateway)
    replace_broker(gateway)
    gateway.wait_for_log("going on with the last good policy")
    session.use()
    refused(session.get(f"https://{OPEN}/secret"), 403, "denied")
    refused(session.get(f"https://{UNLISTED}/"), 403, "not_allowed")


def test_a_failed_reload_leaves_the_copy_and_a_good_one_replaces_it(gateway, session):
    gateway.configure(allow(UNLISTED), {"network": {"trust": ["/nonexistent.pem"]}})
    gateway.run("reload", status=2)
    for _ in range(2):
        replace_broker(gateway)
        session.use()
    gateway.reload({"network": {"trust": None}})
    replace_broker(gateway)
    refused(attempt(session), 403, "not_allowed")


def test_presets_certificates_and_registries_are_as_they_were(gateway, origin, authority):
    services = gateway.home / "services"
    services.mkdir()
    (services / "mine.yaml").write_text(f"agents: {{mine: {{allow: [{UNLISTED}/a]}}}}\n")
    trusted = shutil.copy(authority.path, gateway.home)
    gateway.env["PATH"] = fake_client(gateway.home / "bin",
                                      f"echo >>{gateway.home}/asked; echo https://{MIRROR}/")
    gateway.start(serving("mine", "npm"),
                  {"network": {"pin": {MIRROR: origin.address}, "trust": [trusted]}})
    session = gateway.session()

    (services / "mine.yaml").unlink()
    (services / "npm.yaml").write_text(f"agents: {{npm: {{allow: [{UNLISTED}/b]}}}}\n")
    os.unlink(trusted)
    replace_broker(gateway)
    assert session.get(f"https://{UNLISTED}/a").status == 200
    assert session.get(f"https://{MIRROR}/left").status == 200
    refused(session.get(f"https://{UNLISTED}/b"), 403, "not_allowed")
    assert (gateway.home / "asked").read_text() == "\n"


@pytest.mark.parametrize("optional", [False, True])
def test_a_missing_secret_does_not_end_serve(gateway, origin, optional):
    gateway.start(credential(source=gateway.write_secret(VALUE), optional=optional,
                             add="X-Key: {secret}"))
    session = gateway.session()
    (gateway.home / "secret").unlink()
    replace_broker(gateway)
    gateway.wait_for_log("credential api: .*No such file")
    refused(session.get(f"https://{API}/"), 503, "unavailable")
    assert session.get(f"https://{OPEN}/").status == 200

    gateway.write_secret(VALUE)
    eventually(lambda: attempt(session).status == 200, "the recovery")
    assert sent(session, origin) == VALUE


@pytest.mark.nightly
def test_a_store_that_does_not_open_does_not_end_serve(gateway):
    gateway.configure({"store": {"passphrase": gateway.write_secret("canary right phrase 1")}})
    put(gateway, "api", VALUE)
    session = gateway.start(credential(source="store:api")).session()
    gateway.write_secret("canary wrong phrase 2")
    replace_broker(gateway)
    refused(attempt(session), 503, "unavailable")
    assert session.get(f"https://{OPEN}/").status == 200


def test_a_console_that_cannot_open_does_not_end_serve(gateway, session):
    gateway.reload({"listen": {"console": {"address": "127.0.0.1:0", "cert": "/nonexistent.pem",
                                           "key": "/nonexistent.key"}}})
    replace_broker(gateway)
    gateway.wait_for_log("going on without the console: .*nonexistent")
    session.use()


def test_a_reload_that_a_hung_broker_missed_is_made_up_for(gateway, session):
    os.kill(gateway.broker_pid, signal.SIGSTOP)
    eventually(lambda: process.status(gateway.broker_pid)["State"][0] == "T", "the stop")
    gateway.configure(DENY)
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: int(process.status(gateway.broker_pid)["ShdPnd"], 16), "a pending signal")
    replace_broker(gateway)
    eventually(lambda: session.get(f"https://{OPEN}/secret").status == 403, "the new rule")


def test_p7_a_copy_that_cannot_be_written_brings_no_older_policy_back(gateway, session):
    gateway.configure(DENY)
    try:
        resource.prlimit(gateway.broker_pid, resource.RLIMIT_FSIZE, (100, -1))
    except PermissionError:
        pytest.skip("only root can limit the broker here")
    gateway.run("reload")
    gateway.wait_for_log("cannot keep a copy of the policy")
    replace_broker(gateway)
    gateway.wait_for_log("is of no use")
    refused(session.get(f"https://{OPEN}/secret"), 403, "denied")
