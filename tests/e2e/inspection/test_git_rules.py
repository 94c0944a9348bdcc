"""`git:` decides which refs may be pushed."""

import gzip
import random
import zlib

import pytest

from harness import HTTP2, OPEN, process, refused, reply
from harness.git import git_backend

OLD, NEW, ZERO = b"1" * 40, b"2" * 40, b"0" * 40
MINE, MAIN = b"refs/heads/agent/x", b"refs/heads/main"
PUSH = "/acme/site.git/git-receive-pack"


def rules(*entries, **keys):
    return {"agents": {"coder": {"git": list(entries), **keys}}}


POLICY = rules({"repo": f"{OPEN}/acme/site", "push": ["refs/heads/agent/*"]},
               {"repo": f"{OPEN}/acme/*.git", "push": ["refs/tags/tmp-*"], "delete": True})


@pytest.fixture
def session(gateway):
    return gateway.start(POLICY).session()


@pytest.fixture
def git(session, origin, tmp_path):
    """Runs git in a clone with one commit. Its origin is acme/site."""

    def run(*arguments, directory="work", **options):
        author = ["-c", "user.name=Agent", "-c", "user.email=agent@example.test"]
        return session.run("git", *author, *arguments, cwd=tmp_path / directory, **options)

    for name in ["acme/site.git", "else/site.git"]:
        run("init", "--bare", name, directory=".")
    origin.answer(git_backend(tmp_path, None))
    run("clone", f"https://{OPEN}/acme/site.git", "work", directory=".")
    run("commit", "--allow-empty", "-m", "One")
    return run


def pushed(origin):
    return [request.body for request in origin.requests
            if request.target.endswith("/git-receive-pack") and request.body != b"0000"]


def test_git_pushes_allowed_refs_and_shows_why_others_are_refused(gateway, git, origin, tmp_path):
    # Larger than git's http.postBuffer, so that it probes first and then sends chunks.
    (tmp_path / "work/file").write_bytes(random.Random(0).randbytes(2 << 20))
    git("add", "file")
    git("commit", "-m", "Two")

    said = git("push", "origin", "HEAD:refs/heads/main", "HEAD:refs/heads/agent/a", status=1).stderr
    assert "[remote rejected] HEAD -> main (postern: this ref may not be pushed" in said
    assert "HEAD -> agent/a (postern: another ref in this push is not allowed)" in said
    said = git("push", f"https://{OPEN}/else/site.git", "HEAD:refs/heads/agent/a", status=1).stderr
    assert "this repository takes no push" in said
    assert not pushed(origin)

    git("push", "origin", "HEAD:refs/heads/agent/a/b", "HEAD:refs/tags/tmp-1")
    assert "may not be deleted" in git("push", "origin", ":agent/a/b", status=1).stderr
    git("push", f"https://{OPEN}/acme/site", ":tmp-1")
    head = git("rev-parse", "HEAD").stdout.strip()
    assert git("ls-remote", "origin").stdout == f"{head}\trefs/heads/agent/a/b\n"
    assert gateway.records("git_push", ref="refs/heads/main", verdict="deny", new=head)
    assert gateway.records("git_push", ref="refs/tags/tmp-1", verdict="allow", new="0" * 40)


def test_signed_pushes_with_options_from_a_shallow_clone(git, origin, tmp_path):
    signer = tmp_path / "signer"
    signer.write_text("#!/bin/sh\ncat >/dev/null\nprintf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
                      "printf -- '-----%s PGP SIGNATURE-----\\n\\nmade+up\\n' BEGIN END\n")
    signer.chmod(0o755)
    git("config", "receive.certNonceSeed", "seed", directory="acme/site.git")
    git("config", "receive.advertisePushOptions", "true", directory="acme/site.git")
    git("commit", "--allow-empty", "-m", "Two")
    git("push", "origin", "HEAD:refs/heads/agent/a")
    git("clone", "--depth=1", "-b", "agent/a", f"https://{OPEN}/acme/site", "thin", directory=".")
    git("commit", "--allow-empty", "-m", "Three", directory="thin")

    push = ["-c", f"gpg.program={signer}", "push", "--signed", "-o", "ci.skip", "origin"]
    refused = git(*push, "HEAD:refs/heads/main", directory="thin", status=1)
    assert "postern: this ref" in refused.stderr
    git(*push, "HEAD:agent/a", directory="thin")
    assert all(word in pushed(origin)[-1] for word in [b"shallow ", b"push-cert-end", b"ci.skip"])


def packets(*lines):
    return b"".join(b"%04x%s" % (len(line) + 4, line) for line in lines) + b"0000"


def command(ref, new=NEW, end=b""):
    return b"%s %s %s%s" % (OLD, new, ref, end)


def certificate(*lines):
    return packets(b"push-cert\0", b"certificate version 0.1\n", *lines, b"push-cert-end\n")


def post(session, body, headers=None, path=PUSH, method="POST"):
    return session.request(method, f"https://{OPEN}{path}", headers, body)


SIGNATURE = b"-----BEGIN PGP SIGNATURE-----\n"
SIGNED_MINE, SIGNED_MAIN = command(MINE, end=b"\n"), command(MAIN, end=b"\n")
NOT_ALLOWED = [
    packets(command(MINE), command(MAIN)),
    packets(command(MAIN, end=b"\0" + MINE)),
    packets(command(MINE, ZERO)),
    packets(b"%s %s %s" % (b"1" * 64, b"0" * 64, MINE)),
    *(packets(command(ref)) for ref in [MINE + b"/../../main", MINE + b"\n" + MAIN, b"HEAD",
                                        MINE + b" " + MAIN, MINE.upper(), MINE + b"//y"]),
    certificate(b"\n", SIGNED_MINE, SIGNED_MAIN, SIGNATURE),
]
MALFORMED = [
    b"0000" + packets(command(MAIN)), b"0001" + packets(command(MAIN)), b"0004", b"PACK", b"00",
    packets(command(MINE))[:-4],
    packets(command(MINE, b"0" * 64)),
    packets(b"shallow " + OLD + b"\n" + command(MAIN), command(MINE)),
    packets(command(MINE + b"x" * 1024)),
    certificate(b"\n", SIGNED_MINE + SIGNED_MAIN, SIGNATURE),
    certificate(b"\n", SIGNED_MINE, SIGNATURE, SIGNED_MAIN, SIGNATURE),
    certificate(b"pusher a\n\n" + SIGNED_MAIN, b"\n", SIGNED_MINE, SIGNATURE),
    certificate(SIGNED_MAIN, b"\n", SIGNED_MINE, SIGNATURE),
    certificate(b"\n", SIGNED_MINE, SIGNATURE)[:-4] + packets(command(MAIN)),
]


def test_no_form_of_push_gets_round_the_rules(session, origin):
    for bodies, status, code in [(NOT_ALLOWED, 403, "not_allowed"), (MALFORMED, 400, "bad_request"),
                                 ([packets(*[command(MINE)] * 10001)], 413, "too_large")]:
        for body in bodies:
            response = post(session, body)
            assert (response.status, response.error) == (status, code), body[:300]

    main = packets(command(MAIN))
    for path in [PUSH + "/", PUSH + ";a", PUSH + "?a", PUSH.upper(), PUSH.replace("-", "%2d"),
                 PUSH.replace("/git", "%2Fgit"), "/git-receive-pack"]:
        assert post(session, main, path=path).error == "not_allowed", path
    refused(post(session, main, method="PUT"), 403, "not_allowed")
    refused(session.connect(OPEN, HTTP2).request("POST", PUSH, None, main), 403, "not_allowed")
    refused(post(session, gzip.compress(main), {"Content-Encoding": "gzip"}), 403, "not_allowed")
    refused(post(session, packets(command(MINE)), {"Content-Encoding": "zstd"}), 400, "bad_request")
    assert not origin.connections


def test_the_report_comes_with_or_without_a_side_band(session):
    report = post(session, packets(command(MAIN, end=b"\0report-status"))).body
    assert report.startswith(b"000eunpack ok\n") and b"ng refs/heads/main postern: " in report
    banded = post(session, packets(command(MAIN, end=b"\0 report-status-v2 side-band-64k"))).body
    assert banded == packets(b"\1" + report)


def test_a_pack_is_never_held_whether_it_goes_or_not(gateway, session, origin):
    pack = b"PACK" + bytes(48 << 20)
    body = packets(command(MINE)) + pack

    def add_up(request, stream):
        crc = 0
        for piece in stream.pieces(request):
            crc = zlib.crc32(piece, crc)
        stream.send(reply(str(crc)))

    origin.answer(add_up, read_body=False)
    response = post(session, gzip.compress(body, 1), {"Content-Encoding": "gzip"})
    assert int(response.body) == zlib.crc32(body) and not origin.only().header("Content-Encoding")
    refused(post(session, packets(command(MAIN)) + pack), 403, "not_allowed")
    peak = process.peak_memory(gateway.proxy_pid)
    assert process.is_sanitized(gateway.proxy_pid) or peak < 32 << 20


def test_an_empty_list_stops_all_pushes_from_the_next_request(gateway):
    session = gateway.start().session()
    assert post(session, packets(command(MINE))).body == b"ok"
    gateway.reload(rules())
    refused(post(session, packets(command(MINE))), 403, "not_allowed")
    assert post(session, b"anything", path="/acme/site.git/git-upload-pack").body == b"ok"


def test_mistakes_in_the_policy_are_named(gateway):
    repo = {"repo": f"{OPEN}/a"}
    for change, words in [
        (rules({"repo": OPEN}), "HOST/PATH"),
        (rules({**repo, "push": ["main"]}), "write refs/heads/main"),
        (rules({**repo, "delete": "maybe"}), "true or false"),
        (rules(repo, allow=[f"tcp://{OPEN}:22"]), "bypass the git rules"),
    ]:
        gateway.configure(change)
        done = gateway.run("check", status=None)
        assert done.returncode and words in done.stdout + done.stderr


def test_explain_shows_the_refs(gateway):
    gateway.configure(POLICY)
    for path, words in [(PUSH, "but no deletions to refs/heads/agent/*"), ("/b" + PUSH, "no push")]:
        assert words in gateway.run("explain", "coder", "POST", f"https://{OPEN}{path}").stdout
