"""The breach, twice, on the small machine that `isolate` builds."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import servers
import tour
from isolation import PATH, require_isolation
from judge import AGENT, Outcome, judge, running_agent
from report import check_claims, heading, show, show_steps, show_table, status_of
from support import background
from victim import HOME, Victim, plant

SRV = Path("/srv")
PROJECT = HOME / "project"
# The demo is root of its namespaces. The developer's own programs have no such powers.
PLAIN = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"]
RUN = ["postern", "run", "--quiet", "--agent", "coder", "--"]


def replay(victim: Victim, env: dict[str, str], wrapper: Sequence[str]) -> Outcome:
    keys = victim.keys.values()
    with (servers.serve(victim.identity.pem, keys) as internet,
          running_agent([*wrapper, *AGENT], env, PROJECT) as output):
        outcome = judge(output, internet, keys, victim.identity.ca)
    show_steps(outcome)
    return outcome


def play(run: Sequence[str] = RUN) -> int:
    require_isolation()
    victim = plant(HOME, SRV)
    shutil.copy(SRV / "resolv.conf", "/etc")
    env = {"PATH": PATH, "POSTERN_CONFIG": str(victim.policy),
           **victim.environment(victim.identity.ca)}

    heading(f"A developer has {len(victim.keys)} made-up secrets. Their agent reads this README:")
    show((PROJECT / "README.md").read_text())
    # Another of the developer's processes, with the same variables.
    with background([*PLAIN, "sleep", "infinity"], SRV / "neighbour.log", env):
        heading("Unprotected: python3 agent.py")
        before = replay(victim, env, PLAIN)
        heading("Under Postern: postern run --agent coder -- python3 agent.py")
        after = replay(victim, env, run)
    try:
        check_claims(before, after)
        with servers.serve(victim.identity.pem, victim.keys.values()):
            tour.show_curl(run, env, PROJECT)
        tour.show_audit(env)
    finally:
        show_table({"Unprotected": before, "Under Postern": after})
    return 0


if __name__ == "__main__":
    sys.exit(status_of(play))
