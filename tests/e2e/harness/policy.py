"""The policy that tests start from, and ways to say how theirs differs."""

API = "api.example.test"  # the host of the credential "api", whose placeholder is in API_KEY
OTHER = "other.example.test"  # likewise for "other" and OTHER_KEY
OPEN = "open.example.test"  # allowed, with no credential
UNLISTED = "unlisted.example.test"  # pinned like the rest, but no rule allows it

# Their base64, URL-safe base64, percent and JSON forms all differ.
SECRET = "canary/api+9Zq???>>>Lm3T7vXw~"
OTHER_SECRET = "canary/other+4Hd???>>>Rk8B2nYc~"
SECRETS = {"API_SECRET": SECRET, "OTHER_SECRET": OTHER_SECRET}


def _both_schemes(*hosts):
    return [rule for host in hosts for rule in (host, f"http://{host}")]


def default_policy(origin, authority):
    return {
        "version": 1,
        "credentials": {
            "api": {"from": "env:API_SECRET", "hosts": _both_schemes(API), "env": "API_KEY"},
            "other": {"from": "env:OTHER_SECRET", "hosts": _both_schemes(OTHER),
                      "env": "OTHER_KEY"},
        },
        "agents": {
            "coder": {"credentials": ["api", "other"], "allow": _both_schemes(API, OTHER, OPEN)},
        },
        "network": {
            "pin": {host: origin.address for host in (API, OTHER, OPEN, UNLISTED)},
            "trust": [str(authority.path)],
        },
    }


def merge(policy, changes):
    """Mappings merge, None removes a key, and anything else replaces what was there."""
    merged = dict(policy)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(merged.get(key, {}), value)
        else:
            merged[key] = value
    return merged


def allow(*rules, **keys):
    """A change that gives the agent "coder" these allow rules in place of its own."""
    return {"agents": {"coder": {"allow": list(rules), **keys}}}


def credential(name="api", source=None, **keys):
    """A change to a credential; `source` is its `from`."""
    return {"credentials": {name: {**keys, **({"from": source} if source else {})}}}
