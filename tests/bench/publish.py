"""Writes results into docs/: the chart, and what stands between the page's marker comments."""

import re

from chart import chart
from figure import number
from peers import ROOT
from support import Failure

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/performance.svg"


def table(heads, rows, alignment):
    lines = [heads, [{"<": "---", ">": "--:"}[side] for side in alignment], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def setting(results):
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    flags = f"--rounds {results.rounds}" + f" --scale {results.scale:g}" * (results.scale != 1)
    return "\n".join([f"- Machine: {results.machine}", f"- Programs: {versions}",
                      f"- Command: `make bench BENCH_FLAGS='{flags}'`",
                      *(f"- Left out: {reason}" for reason in results.left_out)])


def targets(figures):
    return table(["", "Measured", "Target", "Met"],
                 [[figure.label, figure.quantity(number(figure.result())), figure.target(),
                   "yes" if figure.is_met() else "**no**"]
                  for figure in figures if figure.is_judged()], "<><<")


def side_by_side(figures, names):
    return table(["", *names],
                 [[f"{figure.label} ({figure.unit})",
                   *(number(figure.median(name)) if name in figure.samples else "none"
                     for name in names)] for figure in figures], "<" + ">" * len(names))


def listing(figures):
    def cell(figure, name):
        return f"{number(figure.median(name))} {figure.unit}" + f" ({name})" * (
            len(figure.samples) > 1)

    return table(["", "Median"], [[figure.label, ", ".join(cell(figure, name)
                                                           for name in figure.samples)]
                                  for figure in figures], "<<")


def publish(results):
    def group(name):
        return [figure for figure in results.figures if figure.group == name]

    blocks = {
        "setting": setting(results),
        "targets": targets([figure for figure in results.figures if figure.group != "growth"]),
        "compared": side_by_side(group("compared"), list(results.versions)),
        "own": listing(group("own")),
        "scanning": side_by_side(group("scanning"), list(group("scanning")[0].samples)),
        "growth": table(["", "A tenth as many", "All", "Ratio", "Met"], [
            [f"{figure.label} ({figure.unit})", number(figure.median(figure.baseline)),
             number(figure.median(figure.subject)), number(figure.result()),
             "yes" if figure.is_met() else "**no**"]
            for figure in group("growth") if figure.is_judged()], "<>>><"),
    }
    page = PAGE.read_text()
    for name, text in blocks.items():
        page, found = re.subn(f"(<!-- {name} -->\n).*?(<!-- end -->)",
                              lambda match: f"{match[1]}{text}\n\n{match[2]}", page, flags=re.S)
        if found != 1:
            raise Failure(f"{PAGE} needs one <!-- {name} -->, with an <!-- end --> after it")
    PAGE.write_text(page)
    CHART.write_text(chart(group("compared")))
