"""git with curl 7.88 hangs if an HTTP/2 window closes within the last 2 KiB of a large push."""

import random

from harness import HTTP2, OPEN
from harness import http2 as h2
from harness.git import git_backend

KIB, MIB = 1 << 10, 1 << 20


def window_after_a_start(client, origin, link, headers=None):
    """Uploads 768 KiB, which the upstream reads before it stalls. Gives the room that is left."""
    h2_stream = client.begin("POST", "/", headers)
    link = link or origin.take_link({h2.INITIAL_WINDOW_SIZE: 768 * KIB})
    link.send(h2.WINDOW_UPDATE, 0, 0, h2.word(MIB))
    sink = link.accept()
    sink.is_stalled = True
    for _ in range(6):
        sent = len(sink.message.body) + 128 * KIB
        h2_stream.send(bytes(128 * KIB))
        sink.at_least(sent)
    client.sync()
    return link, h2_stream.window


def test_an_upload_of_unknown_length_has_room_for_4_mib_however_slow_the_upstream(session, origin):
    origin.speak_http2().hold()
    client = session.connect(OPEN, HTTP2)
    link, window = window_after_a_start(client, origin, None)
    assert 4 * MIB <= 768 * KIB + window and window <= 4 * MIB
    _, window = window_after_a_start(client, origin, link, {"content-length": 8 * MIB})
    assert window <= 256 * KIB


def test_wide_windows_stay_within_a_quarter_of_the_sessions_memory(gateway, origin):
    origin.speak_http2().hold()
    client = gateway.start({"limits": {"memory": "32M"}}).session().connect(OPEN, HTTP2)
    link, windows = None, []
    for _ in range(3):
        link, window = window_after_a_start(client, origin, link)
        windows.append(window)
    assert [window > 256 * KIB for window in windows] == [True, True, False]


def test_git_pushes_2_mib_over_http2(session, origin, tmp_path):
    def git(*arguments, **options):
        settings = ["-c", "user.name=Agent", "-c", "user.email=agent@example.test"]
        return session.gateway.execute(["git", *settings, *arguments],
                                       {**session.env, **options}, cwd=tmp_path)

    origin.answer(git_backend(tmp_path, None))
    git("init")
    (tmp_path / "file").write_bytes(random.Random(0).randbytes(2 * MIB))
    git("add", "file")
    git("commit", "-m", "Add a file")
    for number in range(3):
        git("init", "--bare", f"{number}.git")
        done = git("push", f"https://{OPEN}/{number}.git", "HEAD:refs/heads/main",
                   GIT_TRACE_CURL="1", GIT_TRACE_CURL_NO_DATA="1")
        assert "git-receive-pack HTTP/2" in done.stderr and len(origin.last.body) > 2 * MIB
        pushed = git("-C", f"{number}.git", "rev-parse", "main").stdout
        assert pushed == git("rev-parse", "HEAD").stdout
