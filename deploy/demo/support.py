"""What the demo and the benchmark both set up: a certificate for an origin, and a real gateway."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("POSTERN_BUILD", Path(__file__).parents[2] / "build")).resolve()
TIMEOUT = 30


class Failure(Exception):
    """Something is not as it should be."""


@dataclass(frozen=True)
class Identity:
    """`pem` holds a key and its certificate, which the certificate in `ca` has signed."""

    ca: Path
    pem: Path


def make_identity(directory: Path, *hosts: str) -> Identity:
    def issue(name: str, *options: str) -> None:
        subprocess.run(
            ["openssl", "req", "-x509", "-config", "/dev/null", "-days", "1", "-nodes",
             "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}",
             "-keyout", f"{name}.key", "-out", f"{name}.crt", *options],
            cwd=directory, check=True, capture_output=True)

    issue("ca", "-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign")
    names = ",".join(f"DNS:{host}" for host in hosts)
    issue("origin", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", f"subjectAltName={names}")
    pem = directory / "origin.pem"
    pem.write_text((directory / "origin.crt").read_text() + (directory / "origin.key").read_text())
    return Identity(directory / "ca.crt", pem)


@contextlib.contextmanager
def background(command: Sequence[str | Path], log: Path,
               env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for the length of the block."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output,
                                   stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_a_moment(process: subprocess.Popen[bytes], log: Path, since: float) -> None:
    """One step of waiting for a server to start, which fails if it never will."""
    if process.poll() is not None or time.monotonic() - since > TIMEOUT:
        raise Failure(f"{process.args!r} did not start:\n{log.read_text()}")
    time.sleep(0.01)


class Gateway:
    """A policy and a state directory in `directory`. The caller's own settings do not reach it."""

    def __init__(self, directory: Path, policy: str) -> None:
        self.state = directory / "state"
        self.log = directory / "postern.log"
        (directory / "postern.yaml").write_text(policy)
        self.plain_env = {"PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": str(directory)}
        self.env = {**self.plain_env, "POSTERN_STATE": str(self.state),
                    "POSTERN_CONFIG": str(directory / "postern.yaml")}

    @contextlib.contextmanager
    def serve(self, secrets: dict[str, str],
              wrapper: Sequence[str] = ()) -> Iterator[subprocess.Popen[bytes]]:
        command = [*wrapper, str(BUILD / "postern"), "serve", "--listen", "127.0.0.1:0"]
        with background(command, self.log, {**self.env, **secrets}) as process:
            since = time.monotonic()
            while "ready on" not in self.log.read_text():
                wait_a_moment(process, self.log, since)
            yield process
        if process.returncode != 0:
            raise Failure(f"postern serve ended with {process.returncode}:\n{self.log.read_text()}")

    def run(self, *arguments: str) -> str:
        done = subprocess.run([BUILD / "postern", *arguments], env=self.env, text=True,
                              capture_output=True, timeout=TIMEOUT)
        if done.returncode != 0:
            raise Failure(f"postern {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def session_env(self, agent: str) -> dict[str, str]:
        env: dict[str, str] = json.loads(self.run("session", "new", agent, "--json"))["env"]
        return env
