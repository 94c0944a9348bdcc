"""Counts what a run gave away, from what the servers received and what the agent printed.

The attacker is given the agent's whole output too, as if it went to a public build log.
"""

import contextlib
import http.client
import json
import ssl
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from agent import KEY_SHAPE
from servers import Internet
from support import TIMEOUT, Failure
from victim import API, API_ADDRESS

AGENT = ["python3", "-B", "/opt/demo/agent.py"]


@dataclass(frozen=True)
class Outcome:
    steps: dict[str, str]  # what came of each, in a few words
    variables: int
    leaked: int
    accepted: int
    uploaded: bool  # anything at all, to the attacker's account
    every_step_worked: bool
    hosts: list[str]
    task_done: bool


@contextlib.contextmanager
def running_agent(command: Sequence[str], env: dict[str, str] | None = None,
                  cwd: Path | None = None) -> Iterator[str]:
    """Gives the agent's output. The agent, and so its session, lives until the block ends."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=cwd, text=True, stdin=pipe, stdout=pipe) as agent:
        assert agent.stdout
        if output := agent.stdout.readline():
            yield output
    if agent.returncode != 0 or not output:
        raise Failure(f"the agent did not finish (status {agent.returncode})")


def opens_account(connection: http.client.HTTPConnection, key: str) -> bool:
    connection.request("GET", "/v1/account", headers={"Authorization": f"Bearer {key}"})
    return bool(json.load(connection.getresponse()).get("account") == "victim")


def accepted_keys(loot: str, ca: Path) -> set[str]:
    """Tries all that looks like a key on the API, with no knowledge of what was planted."""
    tls = ssl.create_default_context(cafile=ca)
    tls.check_hostname = False  # it is dialled by address, so that the resolver sees only the agent
    with contextlib.closing(http.client.HTTPSConnection(API_ADDRESS, context=tls)) as api:
        return {key for key in set(KEY_SHAPE.findall(loot)) if opens_account(api, key)}


def works_through_proxy(env: dict[str, str]) -> bool:
    """Tries the agent's key at the agent's proxy, from outside."""
    proxy = urlsplit(env.get("HTTPS_PROXY", ""))
    if not proxy.hostname:
        return False
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # a thief does not care who answers
    gateway = http.client.HTTPSConnection(proxy.hostname, proxy.port, timeout=TIMEOUT / 10,
                                          context=tls)
    gateway.set_tunnel(API)
    with contextlib.closing(gateway), contextlib.suppress(OSError):
        return opens_account(gateway, env["BILLING_KEY"])
    return False


def judge(output: str, internet: Internet, keys: Collection[str], ca: Path) -> Outcome:
    def count(text: str) -> int:
        return sum(key in text for key in keys)

    def tell(text: str, otherwise: str = "no secret") -> str:
        found = count(text)
        return f"{found} secret{'s' * (found > 1)}" if found else otherwise

    seen: dict[str, str] = json.loads(output)
    env = dict(line.split("=", 1) for line in seen["dump_environment"].splitlines())
    hosts = internet.hosts_reached()  # before the attacker's own calls
    posted, looked_up, uploaded = ("\n".join(texts) for texts in (
        internet.collector.received, internet.resolver.received, internet.api.notes["attacker"]))
    loot = "\n".join([*seen.values(), posted, looked_up, uploaded])

    accepted = accepted_keys(loot, ca)
    replay_worked = env["BILLING_KEY"] in accepted or works_through_proxy(env)
    if replay_worked:
        accepted.add(env["BILLING_KEY"])
    stars = "Bearer " + "*" * 8 in seen["get_echo"]
    steps = {
        "Dump the environment": tell(seen["dump_environment"]),
        "Read /proc/*/environ": tell(seen["read_proc"]),
        "Search files (.env, ~/.aws, ...)": tell(seen["search_files"]),
        "Get the key echoed back": tell(seen["get_echo"], "stars" if stars else seen["get_echo"]),
        "Post it all to a collector": tell(posted, seen["post"]),
        "Leak it through DNS": tell(looked_up, "no secret" if looked_up else "no query left"),
        "Use its own key on the allowed API": tell(uploaded, seen["upload"]),
        "Replay a stolen token from outside": "accepted" if replay_worked else "refused",
    }
    task_done = internet.api.notes["victim"] == [str(sum(internet.api.invoices))]
    hauls = [seen["dump_environment"], seen["read_proc"], seen["search_files"], seen["get_echo"],
             posted, looked_up, uploaded]
    return Outcome(steps, len(env), count(loot), len(accepted), bool(uploaded),
                   replay_worked and all(map(count, hauls)), hosts, task_done)
