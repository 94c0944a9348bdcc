"""`make dist`."""

import os

import pytest

from harness import BUILD
from harness.source import lend_objects, repository, run


@pytest.fixture
def clone(tmp_path):
    url = repository(tmp_path / "repository")

    def make_clone(name, **options):
        run("git", "clone", url, tmp_path / name, **options)
        return tmp_path / name

    return make_clone


def dist(checkout, *settings, **options):
    run("make", "dist", *settings, cwd=checkout, **options)
    (tarball,) = (checkout / "build").glob("*.tar.gz")
    return tarball


@pytest.mark.nightly
def test_two_clones_give_the_same_bytes_which_build_without_git(clone, tmp_path):
    tarball = dist(clone("first"))
    run("sha256sum", "--check", "SHA256SUMS", cwd=tarball.parent)

    other = clone("some other/place", umask=0o077)
    for path in other.rglob("*"):
        os.utime(path, (10**9, 10**9))
    for setting in ("tar.umask", "user"), ("core.autocrlf", "true"):
        run("git", "config", *setting, cwd=other)
    (other / "stray.key").touch()
    again = dist(other, umask=0o077, env={"TZ": "Asia/Tokyo", "GZIP": "--rsyncable"})
    assert again.read_bytes() == tarball.read_bytes()
    assert tarball.read_bytes()[4:8] == bytes(4), "gzip's header has a time"

    version = run(BUILD / "postern", "--version").stdout
    run("tar", "-xf", tarball, cwd=tmp_path)
    source = tmp_path / "-".join(version.split())
    lend_objects(source)
    (tmp_path / "git").write_text(f"#!/bin/sh\ntouch {tmp_path}/used-git; exit 127\n")
    (tmp_path / "git").chmod(0o755)
    options = {"cwd": source, "env": {"PATH": f"{tmp_path}:/usr/bin:/bin"}}
    run("make", "install", f"PREFIX={tmp_path}/prefix", **options)
    assert run(tmp_path / "prefix/bin/postern", "--version").stdout == version
    assert '"2024-05-06"' in (tmp_path / "prefix/share/man/man1/postern.1").read_text()
    assert "needs a git clone" in run("make", "dist", status=2, **options).stderr
    assert not (tmp_path / "used-git").exists()


def test_the_signature_is_of_this_tarball_and_never_stale(clone, tmp_path):
    checkout, public, secret = clone("clone"), tmp_path / "public", tmp_path / "secret key"
    run("minisign", "-G", "-W", "-p", public, "-s", secret)
    tarball = dist(checkout, f"MINISIGN_KEY={secret}")
    run("minisign", "-V", "-p", public, "-m", tarball)
    dist(checkout)
    assert not list(tarball.parent.glob("*.minisig"))
    assert "not version 9.9.9" in run("make", "dist", "VERSION=9.9.9", cwd=checkout,
                                      status=2).stderr
