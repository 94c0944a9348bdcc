"""In a container of its own: the servers and the judge, for containers.py.

It prints a line when it serves, reads the agent's output, and prints the outcome as JSON.
"""

import dataclasses
import json
import sys
from pathlib import Path

import servers
from isolation import require_isolation
from judge import judge

SRV = Path("/srv")


def main() -> None:
    require_isolation()
    keys = json.loads((SRV / "keys.json").read_text())
    with servers.serve(SRV / "origin.pem", keys) as internet:
        print("ready", flush=True)
        outcome = judge(input(), internet, keys, SRV / "ca.crt")
    print(json.dumps(dataclasses.asdict(outcome)), flush=True)
    sys.stdin.read()  # the network must outlive the agent


if __name__ == "__main__":
    main()
