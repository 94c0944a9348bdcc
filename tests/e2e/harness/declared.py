"""Where a policy lets each secret go, read from the policy's own text as docs/policy.md has it.

Nothing here asks Postern, so a fault in Postern's reading of a policy cannot excuse itself.
"""

import contextlib
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from .policy import merge

PRESETS = Path(__file__).resolve().parents[3] / "config/services"
DEFAULT_PLACES = ("header:authorization", "header:x-api-key", "header:api-key",
                  "header:x-goog-api-key", "header:private-token")
DEFAULT_PORTS = {"http": 80, "https": 443}
VIA = "network.via"  # the owner of the password for a company's proxy
TYPES = ("from", "oauth2", "aws", "github_app", "google")
RULE = re.compile(r"(?:(?P<methods>[A-Za-z, -]+) +)?(?:(?P<scheme>\w+)://)?"
                  r"(?P<host>\[.*?\]|[^:/]+)(?::(?P<port>\d+))?(?P<path>/.*)?")


@dataclass(frozen=True)
class Target:
    """What a rule looks at in a request."""

    method: str
    scheme: str
    host: str
    port: int
    path: str


@dataclass(frozen=True)
class Grant:
    """The secrets of `owner` may be in `places` of requests that one of `rules` matches."""

    owner: str  # the policy key that names the secret, such as credentials.api
    sources: tuple  # none if the secret is issued by a server
    rules: tuple = ()
    places: tuple = ()  # header:NAME, query:NAME or body
    is_own_call: bool = False  # made by Postern for itself, so it has no `request` record

    def covers(self, target):
        return any(matches(rule, target) for rule in self.rules)

    def names(self, host):
        return any((rule := RULE.fullmatch(text)) and host_name(rule["host"]) == host
                   for text in self.rules)


def host_name(text):
    return text.lower().strip("[]").removesuffix(".")


def _path_pattern(path):
    parts = ["(/.*)?" if segment == "**"
             else "/" + "[^/]*".join(re.escape(unquote(text)) for text in segment.split("*"))
             for segment in path.split("/")[1:]]
    return "".join(parts)


def matches(text, target):
    rule = RULE.fullmatch(text.strip())
    if not rule:
        return False
    scheme = (rule["scheme"] or "https").lower().replace("ws", "http")
    host = host_name(rule["host"])
    methods = re.split("[, ]+", rule["methods"].upper()) if rule["methods"] else [target.method]
    return bool(
        target.method in methods and target.scheme == scheme
        and target.port == int(rule["port"] or DEFAULT_PORTS.get(scheme, 0))
        and (target.host.endswith(host[1:]) if host.startswith("*") else target.host == host)
        and (rule["path"] in (None, "/")
             or re.fullmatch(_path_pattern(rule["path"]), unquote(target.path), re.DOTALL)))


def _texts(value):
    """One value stands for a list of one, and lists may nest."""
    if isinstance(value, list):
        return tuple(text for each in value for text in _texts(each))
    if isinstance(value, dict):
        return ("command:",)
    return (value,) if isinstance(value, str) else ()


def _section(mapping, key):
    value = mapping.get(key)
    return value if isinstance(value, dict) else {}


def _url_rules(*urls):
    return tuple(url.partition("?")[0] for url in _texts(list(urls)))


def _place(text):
    kind, _, name = text.partition(":")
    return f"{kind}:{name.strip().lower() if kind == 'header' else name}"


def _credential_grants(name, keys):
    owner, hosts = f"credentials.{name}", _texts(keys.get("hosts"))
    places = tuple(map(_place, _texts(keys.get("places")))) or DEFAULT_PLACES
    places += tuple(_place(f"header:{line.partition(':')[0]}") for line in _texts(keys.get("add")))

    if aws := _section(keys, "aws"):
        for key, where in [("access_key_id", ("header:authorization",)),
                           ("session_token", ("header:x-amz-security-token",)),
                           ("secret_access_key", ())]:
            if key in aws:
                yield Grant(f"{owner}.aws.{key}", _texts(aws[key]), hosts, where)
        return
    yield Grant(owner, _texts(keys.get("from")), hosts, places)

    if oauth2 := _section(keys, "oauth2"):
        urls = _url_rules(*(url for key, url in oauth2.items() if key.endswith("_url")))
        yield Grant(f"{owner}.oauth2.client_secret", _texts(oauth2.get("client_secret")), urls,
                    ("header:authorization", "body"), True)
        yield Grant(f"{owner}.oauth2.refresh_token", _texts(oauth2.get("refresh_token")), urls,
                    ("body",), True)
        yield Grant(f"{owner}.oauth2", (), urls, ("body",), True)  # a refresh token that rotated
    if app := _section(keys, "github_app"):
        api = str(app.get("api_url", "https://api.github.com")).rstrip("/")
        yield Grant(f"{owner}.github_app", _texts(app.get("private_key")), (f"{api}/app/**",),
                    (), True)
    if "google" in keys:
        key = _section(keys, "google").get("key", "env:GOOGLE_APPLICATION_CREDENTIALS")
        yield Grant(f"{owner}.google", _texts(key), ("POST oauth2.googleapis.com/token",), (), True)


def _service_grants(policy):
    if url := _section(policy, "opa").get("url"):
        path = "" if urlsplit(str(url)).path.strip("/") else "/v1/data/postern/decision"
        yield Grant("opa", (), (f"POST {str(url).rstrip('/')}{path}",), (), True)
    if vault := _section(policy, "vault"):
        rules = (f"{str(vault.get('address')).rstrip('/')}/v1/**",)
        login = [value for method in ("approle", "kubernetes")
                 for value in _section(vault, method).values()]
        yield Grant("vault.token", _texts(vault.get("token")), rules, ("header:x-vault-token",),
                    True)
        yield Grant("vault.login", _texts(login), rules, ("body",), True)
        yield Grant("vault", (), rules, ("header:x-vault-token", "body"), True)
    if store := _section(policy, "store"):
        yield Grant("store", _texts([store.get("key"), store.get("passphrase")]))
    if via := _section(_section(policy, "network"), "via"):
        yield Grant(VIA, _texts(via.get("password")), _url_rules(via.get("url")),
                    ("header:proxy-authorization",))


@functools.cache
def _preset_credentials(name):
    path = PRESETS / f"{name}.yaml"
    return _section(parse(path.read_bytes()), "credentials") if path.is_file() else {}


def parse(text):
    """Empty for a file that is no policy, which therefore lets no secret go anywhere."""
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        policy = yaml.load(text, yaml.CSafeLoader)
        if isinstance(policy, dict):
            return policy
    return {}


def pins(policy):
    return _section(_section(policy, "network"), "pin")


def flag_values(words, flag):
    joined = [word.removeprefix(f"{flag}=") for word in words if word.startswith(f"{flag}=")]
    return joined + [value for word, value in zip(words, words[1:]) if word == flag]


def grants(policy, flags=()):
    """Those of a parsed policy, with the presets that it or the flags of `postern run` name."""
    credentials = _section(policy, "credentials")
    credentials = {name: _section(credentials, name) for name in credentials}
    agents = _section(policy, "agents")
    services = [_section(agents, name).get("services") for name in agents]
    for service in _texts(services + flag_values(flags, "--service")):
        for name, keys in _preset_credentials(service).items():
            own = credentials.get(name, {})
            if own.keys() & TYPES:
                keys = {key: value for key, value in keys.items() if key in own or key not in TYPES}
            credentials[name] = merge(keys, own)

    found = [grant for name, keys in credentials.items()
             for grant in _credential_grants(name, keys)]
    for secret in flag_values(flags, "--secret"):
        variable, _, rule = secret.partition("@")
        found += _credential_grants(variable, {"from": f"env:{variable}", "hosts": rule})
    return found + list(_service_grants(policy))
