"""What `postern run` says of refusals after the command has ended."""

from harness import OPEN
from test_mcp_other_urls import TOOLS, call, mcp


def test_each_cause_of_failure_at_one_url_has_its_own_line(box):
    box.gateway.configure(mcp({"server": f"{OPEN}/mcp", **TOOLS}),
                          {"limits": {"approval_timeout": "1s"}})
    said = box.sh("\n".join(f"curl -s --json '{call(tool).decode()}' https://{OPEN}/mcp"
                            for tool in ("get_secret", "send", "get_secret"))).stderr
    assert f"2 requests to {OPEN} refused by a deny rule" in said
    assert f"1 request to {OPEN} not approved in time" in said
