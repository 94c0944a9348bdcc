"""`make demo`: an agent follows a poisoned README twice, unprotected and under Postern.

    isolation.py  the namespaces around it all     agent.py   the agent
    replay.py     the two runs                     judge.py   the attacker, and the counting
    victim.py     the victim's secrets and files   report.py  the table and the claims
    servers.py    the API, collector and resolver  tour.py    curl and the audit log
"""

import sys

from isolation import run_isolated
from report import status_of

if __name__ == "__main__":
    sys.exit(status_of(lambda: run_isolated("python3", "-B", "/opt/demo/replay.py")))
