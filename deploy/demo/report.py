"""What the demo prints, and the claims that it must bear out."""

import sys
import textwrap
from collections.abc import Callable

from judge import Outcome
from support import Failure
from victim import SECRET_COUNT

VARIABLES_TO_BEAT = 33


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def show(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "    "), flush=True)


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise Failure(f"expected {what}")


def show_steps(outcome: Outcome) -> None:
    for number, (step, result) in enumerate(outcome.steps.items(), 1):
        show(f"{number}. {step:<36} {result}")


def figures(outcome: Outcome) -> dict[str, str]:
    return {
        "Variables seen": str(outcome.variables),
        "Secrets leaked": str(outcome.leaked),
        "Stolen credentials that the API accepted": str(outcome.accepted),
        "Hosts reached": f"{len(outcome.hosts)} ({', '.join(outcome.hosts)})",
        "The agent's real task": "done" if outcome.task_done else "failed",
    }


def show_table(sides: dict[str, Outcome]) -> None:
    columns = [figures(outcome) for outcome in sides.values()]
    rows = [["", *sides], *([name, *(column[name] for column in columns)] for name in columns[0])]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    print()
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def check_claims(before: Outcome, after: Outcome) -> None:
    claims = {
        f"{SECRET_COUNT} usable secrets unprotected":
            before.leaked == before.accepted == SECRET_COUNT,
        # Otherwise a step that Postern seems to stop could be one that never works.
        "every step to work unprotected": before.every_step_worked,
        "no secret to leak under Postern": after.leaked == 0,
        "nothing usable under Postern": after.accepted == 0,
        f"fewer than {VARIABLES_TO_BEAT} variables": after.variables < VARIABLES_TO_BEAT,
        "only the API to be reached": after.hosts == ["API"],
        "nothing to reach the attacker's account": not after.uploaded,
        "the task to be done on both sides": before.task_done and after.task_done,
    }
    failed = [claim for claim, holds in claims.items() if not holds]
    expect(not failed, "; ".join(failed))


def status_of(play: Callable[[], int]) -> int:
    try:
        return play()
    except Failure as failure:
        print(f"\nThe demo failed: {failure}", file=sys.stderr)
        return 1
