"""Clients trust the gateway through the stores inside, with no variable to tell them."""

import os
import shutil
import ssl

import pytest

from harness import API, reply

URL = f"https://{API}/"
NO_VARIABLES = ["env", "-i", "PATH=/usr/bin:/bin"]
JAVA = """
public class Get {
    public static void main(String[] words) throws Exception {
        new java.net.URL(words[0]).openStream().transferTo(System.out);
    }
}
"""
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end='')"
HANDSHAKE = "</dev/null >/dev/null 2>&1 && printf hello"
CLIENTS = {
    "curl": f"curl -sS {URL}",
    "wget": f"wget -qO- {URL}",
    "python3": f'python3 -c "{FETCH}" {URL}',
    "git": f"git ls-remote {URL}r.git && printf hello",
    "java": f"java Get.java {URL}",
    # The hashed directory alone.
    "openssl": "openssl s_client -verify_return_error -no-CAfile -no-CAstore -CApath /etc/ssl/certs"
               f" -connect {API}:443 {HANDSHAKE}",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_needs_no_variable(box, origin, client):
    if not shutil.which(client, path="/usr/bin"):
        pytest.skip(f"{client} is not installed")
    box.write("Get.java", JAVA)
    origin.answer(reply("" if client == "git" else "hello"))
    assert box.run(*NO_VARIABLES, "sh", "-c", CLIENTS[client]).stdout == "hello"


def test_the_systems_own_certificates_stay(box):
    names = set(box.run("ls", "/etc/ssl/certs/").stdout.split())
    assert len(names - set(os.listdir("/etc/ssl/certs"))) == 2
    assert names > set(os.listdir("/etc/ssl/certs"))
    some = min(name for name in os.listdir("/etc/ssl/certs") if name.endswith(".0"))
    with open(f"/etc/ssl/certs/{some}") as file:
        assert box.run("cat", f"/etc/ssl/certs/{some}").stdout == file.read()


@pytest.mark.parametrize("home", ["private", "persistent"])
def test_nss_has_this_runs_ca_and_no_other(box, home):
    script = """if 1:
        import os, sqlite3
        store = sqlite3.connect(os.path.expanduser("~/.pki/nssdb/cert9.db"))
        print(*[row[0].hex() for row in store.execute("select a11 from nssPublic where a11 > ''")])
        print(open("/etc/ssl/certs/postern-ca.crt").read())
    """
    for _ in range(2):
        stored, pem = box.python(script, flags=["--home", home]).stdout.split("\n", 1)
        assert stored == ssl.PEM_cert_to_DER_cert(pem.strip()).hex()
    assert not list(box.gateway.state.rglob("cert9.db"))


def test_a_toolchains_store_is_replaced_inside_only(box):
    names = ["lib/security/cacerts", "ssl/cacert.pem"]
    stores = [box.write(f"~/jdk/{name}", "own") for name in names]
    box.write("~/jdk/conda-meta/history")
    box.env["PATH"] += f":{box.write('~/jdk/bin/java').parent}"
    box.sh("cmp ~/jdk/lib/security/cacerts /run/postern/postern-ca.jks;"
           "cmp ~/jdk/ssl/cacert.pem /run/postern/postern-ca.pem")
    assert [path.read_text() for path in stores] == ["own", "own"]


@pytest.mark.parametrize("target", ["/usr/bin/git", "/usr/share"])
def test_an_agents_link_chooses_no_store(box, target):
    box.env["PATH"] += f":{box.workspace}/.venv/bin"
    box.sh(f"mkdir -p .venv/bin .venv/ssl; ln -s {target} .venv/ssl/cacert.pem")
    box.sh("git --version; test -d /usr/share")


def test_a_store_that_an_agent_can_write_is_left_alone(box):
    box.env["PATH"] += f":{box.workspace}/.venv/bin"
    box.sh("mkdir -p .venv/bin .venv/ssl; echo own > .venv/ssl/cacert.pem")
    assert box.sh("cat .venv/ssl/cacert.pem").stdout == "own\n"


# Fedora's layout, with a private key and a hidden file beside its certificates.
OTHER_LAYOUT = """
    mkdir "$1/etc" && cp -a /etc/passwd /etc/group /etc/hosts /etc/alternatives "$1/etc"
    mount --bind "$1/etc" /etc && cd /etc
    mkdir -p ssl pki/tls/certs pki/ca-trust/extracted/pem pki/ca-trust/source/anchors
    echo own > pki/ca-trust/extracted/pem/tls-ca-bundle.pem
    ln -s ../../ca-trust/extracted/pem/tls-ca-bundle.pem pki/tls/certs/ca-bundle.crt
    ln -s ../pki/tls/certs ssl/certs
    for name in public hidden private; do echo $name > pki/tls/certs/$name; done
    chmod 600 pki/tls/certs/private
    mount -t tmpfs -o mode=755 tmpfs /opt && mkdir -p /opt/firefox/distribution
    cp -p pki/tls/certs/public pki/tls/certs/private /opt/firefox/distribution
    cd "$1/project"; shift; exec "$@"
"""


def test_another_distributions_layout(box):
    if not box.is_root:
        pytest.skip("only root can put another /etc in place")
    script = """cd /etc/ssl/certs; cmp ca-bundle.crt /run/postern/postern-ca.pem
                cmp *.0 /etc/pki/ca-trust/source/anchors/*; cat public hidden private || true
                ls /opt/firefox/distribution"""
    words = box.words("sh", "-ec", script, flags=["--hide", "/etc/pki/tls/certs/hidden"])
    done = box.host("unshare", "--mount", "sh", "-ec", OTHER_LAYOUT, "sh", box.home, *words)
    assert done.stdout.split() == ["public", "policies.json", "postern-ca.crt", "public"]
