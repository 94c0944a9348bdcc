"""`serve --watch`, and the settings that a reload cannot change."""

import time

from harness import OPEN, allow, eventually


def status(session):
    return session.get(f"https://{OPEN}/").status


def test_a_configmap_is_followed_through_its_links(gateway):
    """The layout and the order of steps are the kubelet's."""
    volume = gateway.home / "volume"

    def publish(name, *changes):
        gateway.configure(*changes)
        (volume / name).mkdir(parents=True)
        (volume / name / "postern.yaml").write_text(gateway.config.read_text())
        (volume / "..data_tmp").symlink_to(name)
        (volume / "..data_tmp").rename(volume / "..data")

    publish("..one")
    (volume / "postern.yaml").symlink_to("..data/postern.yaml")
    session = gateway.start(flags=["--watch", "--config", volume / "postern.yaml"]).session()
    assert status(session) == 200
    publish("..two", allow())
    gateway.wait_for_record("reload", ok=True)
    assert status(session) == 403


def test_a_write_a_mistake_and_a_rename_each_reload_once(gateway):
    session = gateway.start(flags=["--watch"]).session()
    first = gateway.config.read_text()
    gateway.configure(allow())
    gateway.wait_for_record("reload", ok=True)

    gateway.config.write_text("version: 1\nagnets: {}\n")
    gateway.wait_for_log("the reload failed.*agnets")
    assert status(session) == 403

    draft = gateway.home / "draft"
    draft.write_text(first)
    gateway.config.rename(gateway.home / "postern.yaml~")
    draft.rename(gateway.config)
    eventually(lambda: len(gateway.records("reload", ok=True)) == 2, "the third reload")
    assert status(session) == 200
    time.sleep(0.6)
    assert [record["ok"] for record in gateway.records("reload")] == [True, False, True]


def test_a_changed_console_is_said_to_need_a_restart_until_it_is_changed_back(gateway):
    gateway.start().reload({"listen": {"console": "127.0.0.1:8791"}})
    gateway.reload()
    gateway.reload({"listen": None})
    gateway.stop()
    assert gateway.stderr.count("listen.console has changed, which takes a restart") == 2
