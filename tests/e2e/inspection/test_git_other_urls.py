"""A push is checked at every URL that some server takes for git-receive-pack."""

from harness import OPEN, allow, refused

COMMAND = b"%s %s refs/heads/main" % (b"1" * 40, b"2" * 40)
PUSH = b"%04x%s0000" % (len(COMMAND) + 4, COMMAND)


def test_a_push_is_checked_however_a_router_may_end_or_decode_its_path(gateway, origin):
    gateway.start(allow(OPEN, git=[{"repo": f"{OPEN}/r", "push": "refs/tags/*"}]))
    session = gateway.session()
    # In Python and Ruby, the $ of a route's regular expression matches before a final line feed.
    for end in ["git-receive-pack%0A", "git-receive-pack%00x", "git-receive-pack%20",
                "git-receive-pack%3Fx", "%2567it-receive-pack", "x%252FGit-Receive-Pack"]:
        refused(session.request("POST", f"https://{OPEN}/r.git/{end}", body=PUSH), 403,
                "not_allowed")
    assert not origin.connections
    manual = f"https://{OPEN}/r/contents/git-receive-pack.txt"
    assert session.request("PUT", manual, body=b"{}").body == b"ok"
