"""Usage: check_includes.py FILE...

Fails if an #include points against the layers of docs/architecture.md. Paths start at the root.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each directory may include beside itself.
BELOW: dict[str, set[str]] = {
    "cli": {"sandbox", "policy", "certs", "common"},
    "sandbox": {"policy", "certs", "common"},
    "broker": {"policy", "certs", "common"},
    "proxy": {"policy", "certs", "common"},
    "policy": {"common"},
    "certs": {"common"},
    "common": set(),
}
# Libraries that only some directories may see.
KEPT_IN: dict[str, tuple[str, ...]] = {
    "nghttp2/": ("proxy/http2/",),
    "microhttpd.h": ("broker/",),
    "curl/": ("broker/",),
    "yaml.h": ("policy/file/",),
    "event2/": ("cli/", "sandbox/", "broker/", "proxy/", "common/"),
}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.*?)[>"]')


def objection(path: str, header: str, is_quoted: bool) -> str | None:
    directory, target = path.split("/")[0], header.split("/")[0]
    if ".." in header.split("/") or (is_quoted and target not in BELOW):
        return "name it from the root of the tree"
    if target in BELOW and target != directory and target not in BELOW[directory]:
        return f"{directory}/ may not use {target}/; move what they share to a directory below both"
    for library, homes in KEPT_IN.items():
        if header.startswith(library) and not path.startswith(homes):
            return f"this library is only for {', '.join(homes)}"
    return None


def complaints(path: str) -> Iterator[str]:
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        found = INCLUDE.match(line)
        if found and (why := objection(path, found[2], found[1] == '"')):
            yield f"{path}:{number}: {found[2]}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(one for path in sys.argv[1:] for one in complaints(path)) or None)
