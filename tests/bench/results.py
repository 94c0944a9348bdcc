"""A run's figures, with what they were measured on, as a JSON file."""

import functools
import json
import os
import platform
import re
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from figure import Figure
from proxies import PROXIES
from support import BUILD, Failure

VERSION = 1
WHOLE = BUILD / "bench/results.json"
# A run of some rows, one that is cut short, or a smoke test, does not replace a whole one.
PARTIAL = BUILD / "bench/partial.json"


@dataclass(frozen=True)
class Results:
    machine: str
    versions: dict
    rounds: int
    scale: float
    left_out: list
    figures: list


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{platform.freedesktop_os_release()['PRETTY_NAME']}")


@functools.cache
def version_of(name):
    said = subprocess.run(PROXIES[name].version_command(), stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, check=True).stdout
    return re.search(r"\d+(\.\d+)+", said)[0]


def save(file, options, left_out, figures):
    results = Results(describe_machine(), {name: version_of(name) for name in options.proxies},
                      options.rounds, options.scale, left_out, figures)
    file.write_text(json.dumps({"version": VERSION, **asdict(results)}, indent=1) + "\n")


def load(file):
    try:
        stored = json.loads(file.read_text())
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read {file}: {error}; run the whole of `make bench` first")
    if stored.pop("version", None) != VERSION:
        raise Failure(f"{file} has another format; run `make bench` again")
    return Results(**{**stored, "figures": [Figure(**figure) for figure in stored["figures"]]})
