"""Usage: check_includes.py FILE...

Checks the layers of docs/architecture.md. Paths start at the root. It fails if an #include points
up a layer, if directories include each other, or if more than three modules form a cycle.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Graph = dict[str, set[str]]

# What each top-level directory may include beside itself.
BELOW: Graph = {
    "cli": {"sandbox", "audit", "ipc", "policy", "certs", "common"},
    "sandbox": {"policy", "certs", "common"},
    "broker": {"audit", "ipc", "policy", "certs", "common"},
    "proxy": {"ipc", "policy", "certs", "common"},
    "audit": {"ipc", "policy", "common"},
    "ipc": {"policy", "common"},
    "policy": {"common"},
    "certs": {"common"},
    "common": set(),
}
# Inside these, includes point from left to right. "." stands for the directory's own files.
LAYERS: dict[str, list[str]] = {
    "broker": [".", "api", "authz", "session", "secrets", "httpclient"],
    "proxy": [".", "listen", "exchange", "inspect", "auth", "scrub", "upstream", "json", "filter",
              "codec", "io"],
    "policy": ["host", "file", ".", "rules"],
}
# Libraries that only some directories may see.
KEPT_IN: dict[str, tuple[str, ...]] = {
    "nghttp2/": ("proxy/codec/http2",),
    "microhttpd.h": ("cli/console/", "common/httpd."),
    "curl/": ("broker/httpclient/",),
    "yaml.h": ("policy/file/",),
    "event2/": ("cli/", "sandbox/", "broker/", "proxy/", "audit/", "ipc/", "common/"),
}
CYCLE_MAX = 3
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.*?)[>"]')


def layer_of(path: str) -> str:
    parts = path.split("/")
    return parts[1] if len(parts) > 2 else "."


def layer_error(path: str, header: str) -> str | None:
    top = path.split("/")[0]
    order, source, target = LAYERS[top], layer_of(path), layer_of(header)
    for layer in source, target:
        if layer not in order:
            return f"{top}/{layer}/ is no layer; give it a place in LAYERS"
    if order.index(target) < order.index(source):
        return f"{top}/{source} may not use {top}/{target}, which is a layer above it"
    return None


def include_error(path: str, header: str, is_quoted: bool) -> str | None:
    top, target = path.split("/")[0], header.split("/")[0]
    if ".." in header.split("/") or (is_quoted and target not in BELOW):
        return "name it from the root of the tree"
    if target in BELOW and target != top and target not in BELOW[top]:
        return f"{top}/ may not use {target}/; move what they share to a directory below both"
    if target == top and top in LAYERS:
        return layer_error(path, header)
    for library, homes in KEPT_IN.items():
        if header.startswith(library) and not path.startswith(homes):
            return f"this library is only for {', '.join(homes)}"
    return None


def reachable(graph: Graph, start: str) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def cycles(graph: Graph) -> list[list[str]]:
    """The strongly connected components that have more than one node."""
    reach = {node: reachable(graph, node) for node in graph}
    groups = {tuple(sorted(other for other in reach[node] if node in reach.get(other, ())))
              for node in graph}
    return [list(group) for group in sorted(groups) if len(group) > 1]


def between_siblings(modules: Graph) -> Graph:
    """Each dependency, drawn between the two entries of one directory that hold its ends."""
    graph: Graph = defaultdict(set)
    for source, targets in modules.items():
        for target in targets:
            ends = [re.findall(r"[^/]+/?", module) for module in (source, target)]
            depth = next(i for i, (a, b) in enumerate(zip(*ends), 1) if a != b)
            graph["".join(ends[0][:depth])].add("".join(ends[1][:depth]))
    return graph


def cycle_errors(modules: Graph) -> Iterator[str]:
    for cycle in cycles(between_siblings(modules)):
        if any(entry.endswith("/") for entry in cycle):
            yield f"a directory is in a cycle: {' '.join(cycle)}"
    for cycle in cycles(modules):
        if len(cycle) > CYCLE_MAX:
            yield f"{len(cycle)} modules form a cycle: {' '.join(cycle)}"


def errors(paths: list[str]) -> Iterator[str]:
    modules: Graph = defaultdict(set)  # a module is a path without its .c or .h
    for path in paths:
        for number, line in enumerate(Path(path).read_text().splitlines(), 1):
            if not (found := INCLUDE.match(line)):
                continue
            header = found[2]
            if why := include_error(path, header, found[1] == '"'):
                yield f"{path}:{number}: {header}: {why}"
            elif header.split("/")[0] in BELOW and header[:-2] != path[:-2]:
                modules[path[:-2]].add(header[:-2])
    yield from cycle_errors(modules)


if __name__ == "__main__":
    sys.exit("\n".join(errors(sys.argv[1:])) or None)
