"""The check of `make lint` on the direction of includes."""

import subprocess
import sys

import pytest

from harness.gateway import ROOT


def lint(root, includes):
    """The errors for a tree in which each file has these includes."""
    for path, headers in includes.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("".join(f"# include {one}\n" for one in ["<stdio.h>", *headers]))
    result = subprocess.run([sys.executable, ROOT / "scripts/check_includes.py", *includes],
                            cwd=root, capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


def ring(*modules):
    return {f"{one}.c": [f'"{other}.h"'] for one, other in zip(modules, [*modules[1:], modules[0]])}


def test_includes_point_one_way(tmp_path):
    assert not lint(tmp_path, {
        "cli/a.c": ['"sandbox/b.h"'],
        "broker/main.c": ['"broker/api/a.h"'],
        "broker/api/a.c": ['"broker/secrets/store/a.h"', '"broker/api/a.h"'],
        "proxy/codec/http2/a.c": ["<nghttp2/nghttp2.h>"]})


@pytest.mark.parametrize("path, header, error", [
    ("broker/a.c", '"proxy/b.h"', "broker/ may not use proxy/"),
    ("proxy/a.c", "<broker/b.h>", "proxy/ may not use broker/"),
    ("common/a.h", '"policy/b.h"', "common/ may not use policy/"),
    ("policy/a.h", '"ipc/b.h"', "policy/ may not use ipc/"),
    ("proxy/a.c", '"proxy/../broker/b.h"', "name it from the root"),
    ("policy/a.c", '"tests/b.h"', "name it from the root"),
    ("proxy/exchange/a.c", "<nghttp2/nghttp2.h>", "this library is only for proxy/codec/http2"),
    ("broker/secrets/a.c", '"broker/authz/b.h"', "broker/secrets may not use broker/authz"),
    ("broker/api/a.c", '"broker/b.h"', "broker/api may not use broker/."),
    ("proxy/io/a.c", '"proxy/codec/b.h"', "proxy/io may not use proxy/codec"),
    ("proxy/new/a.c", '"proxy/io/b.h"', "proxy/new/ is no layer"),
])
def test_an_include_against_the_layers_is_named(tmp_path, path, header, error):
    assert lint(tmp_path, {path: [header]}).startswith(f"{path}:2: {header[1:-1]}: {error}")


def test_at_most_three_modules_form_a_cycle(tmp_path):
    assert not lint(tmp_path, ring("cli/a", "cli/b", "cli/c"))
    assert lint(tmp_path, ring("cli/a", "cli/b", "cli/c", "cli/d")) == (
        "4 modules form a cycle: cli/a cli/b cli/c cli/d\n")


def test_no_directory_is_in_a_cycle(tmp_path):
    assert lint(tmp_path, {"cli/x/a.c": ['"cli/y/a.h"'], "cli/y/b.c": ['"cli/x/b.h"']}) == (
        "a directory is in a cycle: cli/x/ cli/y/\n")
