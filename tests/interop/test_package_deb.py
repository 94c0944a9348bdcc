"""`make deb`, and its package's life in a root file system with only what it depends on."""

import os
import re
import shutil
import subprocess

import pytest

from harness import API, BUILD, SECRET
from harness.gateway import ROOT
from harness.flag_run import BEARER, WITH_KEY
from harness.sandbox import ORDINARY, PROGRAMS
from harness.source import lend_objects, repository, run

TOOLS = ("dpkg", "diffutils", "util-linux")  # on every Debian system, so no package names them
UNPACKED = ("Package: unpacked\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n"
            "Provides: ")
LINK = "etc/apparmor.d/postern"
PROFILE = "usr/share/postern/apparmor/postern"
# A process under chroot cannot make a user namespace, so the root is moved over the machine's.
ENTER = """
    mount --bind "$1" "$1"; cd "$1"; shift
    mount -t proc proc proc; mount --rbind /dev dev; mount --no-mtab --no-canonicalize --move . /
    exec chroot . "$@"
"""
# Not curl, which would bring libcurl with it.
TASK = f"""
    printf 'GET / HTTP/1.1\\r\\nHost: {API}\\r\\nConnection: close\\r\\n%s\\r\\n\\r\\n' \\
        "Authorization: Bearer $API_KEY" | openssl s_client -quiet -verify_return_error {API}:443
    env; cat /proc/*/environ; true
"""
# A stand-in that notes what it is asked, so that the kernel's own policy stays out of reach.
PARSER = '#!/bin/sh\necho "$1" >>/parser.log\n'


class Root:
    def __init__(self, path):
        self.path = path

    def run(self, *words, env=None, **options):
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **(env or {})}
        return run("unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", ENTER, "sh",
                   self.path, *words, env=env, **options)

    def write(self, name, text, mode=0o644):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path


def build_package(box):
    checkout = box.home / "checkout"
    box.host("git", "clone", repository(box.home / "repository"), checkout)
    lend_objects(checkout)
    box.host("make", "deb", cwd=checkout, timeout=300, umask=0o077)
    (package,) = (checkout / "build").glob("postern_*.deb")
    package = shutil.move(package, box.home / "postern.deb")
    shutil.rmtree(checkout)
    return package


def install_in_new_root(package, path):
    """apt brings what the package depends on. To save time, those packages are only unpacked."""
    needs = re.findall(r"(?:^|, )([^\s,]+)", run("dpkg-deb", "--field", package, "Depends").stdout)
    assert "ca-certificates" in needs, "make-base would hide its absence"
    tarball = path.with_suffix(".tar")
    subprocess.run([ROOT / "deploy/image/make-base", tarball, *needs, *TOOLS], check=True)
    path.mkdir()
    run("tar", "-xf", tarball, "-C", path)
    tarball.unlink()
    root = Root(path)
    root.write("var/lib/dpkg/status", UNPACKED + ", ".join(f"{n} (= 9:9)" for n in needs) + "\n")
    shutil.copy(package, path)
    root.run("dpkg", "--install", "/postern.deb")
    return root


def check_libraries(root):
    """Those that are loaded with dlopen too."""
    programs = b"".join((BUILD / name).read_bytes() for name in PROGRAMS)
    named = {name.decode() for name in re.findall(rb"\blib[\w.-]+\.so\.\d+", programs)}
    assert {"libcurl.so.4", "libnftables.so.1"} <= named
    assert named <= {path.name for path in root.path.glob("**/lib/*/lib*.so.*")}


def check_main_job(root, gateway, origin):
    (trusted,) = gateway.policy["network"]["trust"]
    root.write("home/user/ca.pem", run("cat", trusted).stdout)
    gateway.configure({"network": {"trust": ["/home/user/ca.pem"]}})
    root.write("home/user/.config/postern/postern.yaml", gateway.config.read_text())
    root.write("home/user/project/README", "")
    root.run("chown", "-R", f"{ORDINARY}:{ORDINARY}", "/home/user")
    done = root.run("setpriv", f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--clear-groups",
                    "env", "--chdir=/home/user/project", "postern", "run", *WITH_KEY,
                    "sh", "-c", TASK, env={"HOME": "/home/user", "API_KEY": SECRET}, input="")
    assert origin.only().header("Authorization") == BEARER
    assert "HTTP/1.1 200" in done.stdout and "API_KEY=pst_" in done.stdout
    assert SECRET not in done.stdout + done.stderr


def check_apparmor(root):
    link, log = root.path / LINK, root.path / "parser.log"
    assert not link.is_symlink()

    def upgrade_apparmor(parser):
        root.write("usr/sbin/apparmor_parser", parser, 0o755)
        root.run("dpkg-trigger", "--no-await", "/etc/apparmor.d/abi")
        root.run("dpkg", "--triggers-only", "postern")

    link.parent.mkdir(exist_ok=True)
    root.write("usr/bin/aa-enabled", "#!/bin/sh\n", 0o755)
    upgrade_apparmor(PARSER)
    assert os.readlink(link) == f"/{PROFILE}" and "--replace" in log.read_text()
    assert (root.path / PROFILE).read_text() == (ROOT / "deploy/apparmor/postern").read_text()

    log.unlink()
    upgrade_apparmor(PARSER + "exit 1\n")
    assert not link.is_symlink() and "--replace" not in log.read_text()

    link.write_text("the administrator's")
    upgrade_apparmor(PARSER)
    root.run("dpkg", "--remove", "postern")
    assert link.read_text() == "the administrator's"

    link.unlink()
    root.run("dpkg", "--install", "/postern.deb")
    assert link.is_symlink()


def check_purge(root):
    kept = [root.write(name, "kept") for name in ("etc/postern/postern.yaml", "var/lib/postern/x")]
    kept += (root.path / "home/user/.local/state/postern/audit").rglob("*.jsonl")
    root.run("dpkg", "--purge", "postern")
    assert len(kept) > 2 and all(path.exists() for path in kept)
    assert not list((root.path / "usr").rglob("*postern*"))
    assert not (root.path / LINK).is_symlink()
    assert (root.path / "parser.log").read_text().endswith("--remove\n")


@pytest.mark.nightly
@pytest.mark.parametrize("box", ["user"], indirect=True)
def test_a_users_package_installs_works_and_leaves(box, flag_run, origin, tmp_path,
                                                   monitor):
    if os.geteuid() != 0:
        pytest.skip("only root can count on making a root file system with several users")
    package = build_package(box)
    entries = [line.split() for line in run("dpkg-deb", "--contents", package).stdout.splitlines()]
    assert {tuple(entry[:2]) for entry in entries} == {
        (mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")}

    box.gateway.cleanup.callback(run, "rm", "-rf", "--one-file-system", tmp_path / "root")
    root = install_in_new_root(package, tmp_path / "root")
    assert (root.path / "usr/lib/systemd/system/postern.service").exists()
    assert not list((root.path / "etc").rglob("*postern*")), "nothing is enabled or configured"
    check_libraries(root)
    monitor.add_state(root.path / "home/user/.local/state/postern")
    check_main_job(root, box.gateway, origin)
    check_apparmor(root)
    check_purge(root)
