"""Usage: report.py GCOV BUILD DIRECTORY...

Prints line coverage by directory, and fails if a directory of REQUIRED is under LEAST percent.
BUILD/lines/ gets a copy of each source, with ##### before the lines that never ran.
"""

import collections
import json
import shutil
import subprocess
import sys
from pathlib import Path

REQUIRED = ("broker", "proxy", "policy")
LEAST = 90
FILES_SHOWN = 15
HARMLESS = ("assuming not executed", "no functions found")


def read_counts(gcov, build, directories):
    """How often each line of each file ran. An object that never ran counts too."""
    objects = [build / "obj" / source.with_suffix(".o")
               for directory in directories for source in sorted(Path(directory).rglob("*.c"))]
    done = subprocess.run([gcov, "--json-format", "--stdout", *objects], capture_output=True,
                          text=True)
    complaints = [line for line in done.stderr.splitlines() if not line.endswith(HARMLESS)]
    if done.returncode or complaints:
        sys.exit("\n".join([f"{gcov} failed:", *complaints]))
    counts = collections.defaultdict(collections.Counter)
    for document in map(json.loads, done.stdout.splitlines()):
        for file in document["files"]:
            path = Path(file["file"])
            if path.parts[0] in directories:
                for line in file["lines"]:
                    counts[path][line["line_number"]] += line["count"]
    return counts


def write_lines(counts, directory):
    shutil.rmtree(directory, ignore_errors=True)
    for path, lines in counts.items():
        marks = {number: count if count > 0 else "#####" for number, count in lines.items()}
        copy = directory / f"{path}.txt"
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("".join(f"{marks.get(number, ''):>11} {number:4} {text}\n" for number, text
                                in enumerate(path.read_text().splitlines(), 1)))


def totals(files):
    """The percentage of lines that ran, the lines, and those that did not run."""
    ran = [count > 0 for lines in files for count in lines.values()]
    return 100 * sum(ran) / max(len(ran), 1), len(ran), ran.count(False)


def print_table(title, rows):
    print(f"\n{title:36} {'Covered':>8} {'Lines':>7} {'Missed':>7}")
    for name, (percent, lines, missed) in rows:
        print(f"{name:36} {percent:7.1f}% {lines:7} {missed:7}")


def main(gcov, build, *directories):
    counts = read_counts(gcov, Path(build), directories)
    write_lines(counts, Path(build, "lines"))
    by_directory = {top: totals(lines for path, lines in counts.items() if path.parts[0] == top)
                    for top in directories}
    by_file = {str(path): totals([lines]) for path, lines in counts.items()
               if path.parts[0] in REQUIRED}
    print_table("Directory", [*by_directory.items(), ("all", totals(counts.values()))])
    print_table(f"Least covered in {', '.join(REQUIRED)}",
                sorted(by_file.items(), key=lambda row: row[1])[:FILES_SHOWN])
    print(f"\nEach line's count is in {build}/lines/.", flush=True)
    if short := [directory for directory in REQUIRED if by_directory[directory][0] < LEAST]:
        sys.exit(f"coverage: under {LEAST}% in {', '.join(short)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
