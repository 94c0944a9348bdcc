"""The check of `make lint` on the direction of includes."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts/check_includes.py"


@pytest.mark.parametrize("path, header, complaint", [
    ("cli/a.c", '"sandbox/b.h"', ""),
    ("proxy/http2/a.c", "<nghttp2/nghttp2.h>", ""),
    ("broker/a.c", '"proxy/b.h"', "broker/ may not use proxy/"),
    ("proxy/a.c", "<broker/b.h>", "proxy/ may not use broker/"),
    ("common/a.h", '"policy/b.h"', "common/ may not use policy/"),
    ("proxy/a.c", '"proxy/../broker/b.h"', "name it from the root"),
    ("policy/a.c", '"tests/b.h"', "name it from the root"),
    ("proxy/exchange/a.c", "<nghttp2/nghttp2.h>", "this library is only for proxy/http2/"),
])
def test_includes_point_one_way(tmp_path, path, header, complaint):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include <stdio.h>\n# include {header}\n")
    result = subprocess.run([sys.executable, SCRIPT, path], cwd=tmp_path, capture_output=True,
                            text=True)
    expected = f"{path}:2: {header[1:-1]}: {complaint}" if complaint else ""
    assert result.stderr.startswith(expected) and result.returncode == bool(complaint)
