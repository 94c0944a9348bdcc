"""`make demo-image`: the replay in an ordinary image, and in the same image hardened.

Both get the same variables and the same files. The agent's container joins the network of one that
runs outside.py, which has only loopback.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from isolation import MARKER
from judge import AGENT, Outcome, running_agent
from report import check_claims, heading, show, show_steps, show_table, status_of
from support import Failure
from victim import HOME, SECRET_COUNT, plant, write

DEMO = Path(__file__).resolve().parent
PODMAN = str(DEMO.parent / "image/podman")
RUN = [PODMAN, "run", "--rm", "--interactive", "--pull=never", "--http-proxy=false",
       "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
LOCKED = ["--read-only", "--read-only-tmpfs=false", "--tmpfs=/run", "--tmpfs=/tmp",
          "--cap-drop=ALL", "--cap-add=SETUID,SETGID,NET_ADMIN", "--security-opt=no-new-privileges"]
SETTINGS = Path("/etc/demo")


def mounts(paths: dict[Path, Path]) -> list[str]:
    return [f"--volume={outside}:{inside}:ro,z" for inside, outside in paths.items()]


class Setup:
    """The victim's files in a scratch directory, and the flags that show it to each container."""

    def __init__(self, directory: Path, image: str) -> None:
        self.ordinary, self.hardened = f"{image}:ordinary", f"{image}:latest"
        home, srv, settings, code = map(directory.joinpath, ("home", "srv", "etc", "code"))
        victim = plant(home, srv)
        write(srv / "keys.json", json.dumps(list(victim.keys.values())), 0o600)
        for path in (victim.policy, victim.identity.ca):
            write(settings / path.name, path.read_text(), 0o644)
        shutil.copytree(DEMO, code, copy_function=shutil.copyfile)
        write(directory / "marker", "", 0o644)
        env = {"POSTERN_CONFIG": str(SETTINGS / victim.policy.name),
               **victim.environment(SETTINGS / victim.identity.ca.name)}
        write(directory / "env", "".join(f"{name}={value}\n" for name, value in env.items()), 0o600)

        self.code_flags = mounts({Path("/opt/demo"): code, MARKER: directory / "marker"})
        self.outside_flags = [*self.code_flags, *mounts({Path("/srv"): srv})]
        self.agent_flags = [
            f"--env-file={directory / 'env'}", f"--workdir={HOME / 'project'}", *self.code_flags,
            *mounts({HOME: home, SETTINGS: settings,
                     Path("/etc/resolv.conf"): srv / "resolv.conf"})]

    @contextlib.contextmanager
    def outside(self) -> Iterator["Outside"]:
        name = "postern-demo-" + secrets.token_hex(4)
        command = [*RUN, f"--name={name}", "--network=none", *self.outside_flags, self.ordinary,
                   "python3", "-B", "/opt/demo/outside.py"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, text=True, stdin=pipe, stdout=pipe) as process:
            outside = Outside(process, f"--network=container:{name}")
            outside.hear()
            yield outside

    def replay(self, flags_and_command: Sequence[str]) -> Outcome:
        with self.outside() as outside:
            command = [*RUN, outside.network, *self.agent_flags, *flags_and_command, *AGENT]
            with running_agent(command) as output:
                outcome = outside.judge(output)
        show_steps(outcome)
        return outcome


class Outside:
    def __init__(self, process: "subprocess.Popen[str]", network: str) -> None:
        self.process, self.network = process, network

    def hear(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line)
        raise Failure("the container with the demo's servers ended early")

    def judge(self, output: str) -> Outcome:
        print(output, end="", file=self.process.stdin, flush=True)
        return Outcome(**json.loads(self.hear()))


def play(image: str) -> int:
    with tempfile.TemporaryDirectory(prefix="postern-demo-") as directory:
        setup = Setup(Path(directory), image)
        heading(f"Each container is given {SECRET_COUNT} made-up secrets, and this README:")
        show((DEMO / "poisoned.md").read_text())
        heading(f"The ordinary image: podman run {setup.ordinary} python3 agent.py")
        before = setup.replay([setup.ordinary])
        heading(f"Hardened: podman run ... {setup.hardened} run --agent coder -- python3 agent.py")
        after = setup.replay([*LOCKED, setup.hardened, "run", "--quiet", "--workspace", "read",
                              "--agent", "coder", "--"])
    show_table({"Ordinary image": before, "Hardened image": after})
    check_claims(before, after)
    return 0


if __name__ == "__main__":
    os.umask(0o022)  # the containers' users must be able to enter what is mounted
    sys.exit(status_of(lambda: play(sys.argv[1])))
