"""The cargo, go and maven presets with the real tools, for a mirror and for the tool's default."""

import re

import pytest

from harness import OPEN, SECRET
from harness.registries import GREETING, cargo_registry, go_proxy, maven_repository

MIRROR = "mirror.example.test"
PASSWORD = "canary-mirror-3Fk9"
STATUS = "curl -s -o /dev/null -w '%{http_code} '"
CARGO_MANIFEST = """
[package]
name = "app"
version = "0.1.0"
edition = "2021"
[dependencies]
greet = "1"
"""
CARGO_MIRRORS = {
    "source": f'[source.corp]\nregistry = "sparse+https://{MIRROR}/"',
    "registry": f'[registries.corp]\nindex = "sparse+https://{MIRROR}/"',
}
GO_MAIN = """package main
import ("fmt"; "example.test/greet")
func main() { fmt.Println(greet.Greeting) }
"""
POM = """<project><modelVersion>4.0.0</modelVersion>
<parent><groupId>test</groupId><artifactId>greet</artifactId><version>1.0.0</version></parent>
<artifactId>app</artifactId><packaging>pom</packaging><name>${greeting}</name></project>"""


def assert_read_only(flag_run, origin, service, url):
    said = flag_run.run(["--service", service], "sh", "-c", f"""
        for method in PUT POST DELETE; do {STATUS} -X $method {url}; done; {STATUS} https://{OPEN}/
    """).stdout
    assert said == "403 " * 4 and {request.method for request in origin.requests} <= {"GET", "HEAD"}


@pytest.fixture
def cargo(box, use):
    use("rust.conda/bin")
    box.write("Cargo.toml", CARGO_MANIFEST)
    box.write("src/main.rs", 'fn main() { println!("{}", greet::GREETING); }')


@pytest.mark.parametrize("kind", CARGO_MIRRORS)
def test_cargo_builds_from_the_users_mirror_and_cannot_publish(box, flag_run, origin, cargo, kind):
    flag_run.pin(MIRROR)
    origin.answer(cargo_registry(f"https://{MIRROR}", needs_token=False))
    box.write("~/.cargo/config.toml",
              f'[source.crates-io]\nreplace-with = "corp"\n{CARGO_MIRRORS[kind]}\n')
    assert flag_run.output(["--service", "cargo"], "cargo", "run", "-q") == f"{GREETING}\n"

    box.write("Cargo.toml", CARGO_MANIFEST.replace('greet = "1"', ""))
    done = flag_run.run(["--service", "cargo"], "cargo", "publish", "--no-verify", "--token", "any",
                        "--index", f"sparse+https://{MIRROR}/", status=101)
    assert "403" in done.stderr and box.gateway.records("request", method="PUT", verdict="deny")
    assert_read_only(flag_run, origin, "cargo", f"https://{MIRROR}/api/v1/crates/new")


def test_cargo_builds_from_its_default_registry(box, flag_run, origin, cargo):
    """Cargo's first request, which no rule allows, shows the name that it has built in."""
    flag_run.run([], "env", "CARGO_NET_RETRY=0", "cargo", "fetch", status=101)
    index = box.gateway.records(verdict="deny")[0]["host"]
    files = index.replace("index", "static")
    flag_run.pin(index, files)
    origin.answer(cargo_registry(f"https://{files}", needs_token=False))
    assert flag_run.output(["--service", "cargo"], "cargo", "run", "-q") == f"{GREETING}\n"


def test_go_downloads_through_the_users_proxies(box, flag_run, origin):
    flag_run.pin(MIRROR)
    box.gateway.canaries.add(PASSWORD)
    origin.answer(go_proxy("/second"))
    box.write("~/.config/go/env", f"GOPROXY=https://me:{PASSWORD}@{MIRROR}/first,{MIRROR}/second\n"
                                  "GONOSUMDB=example.test\n")
    box.write("go.mod", "module app\ngo 1.19\n")
    box.write("main.go", GO_MAIN)
    done = flag_run.run(["--service", "go"], "sh", "-ec", "env; go mod tidy; go run .")
    assert done.stdout.endswith(f"{GREETING}\n") and "stays outside" in done.stderr
    assert_read_only(flag_run, origin, "go", f"https://{MIRROR}/second/app/@v/v1.0.0.zip")


def test_go_reaches_its_default_proxy_and_checksum_database(box, flag_run, origin):
    proxies, sums = box.host("go", "env", "GOPROXY", "GOSUMDB").stdout.split()
    flag_run.pin(re.match("https://([^,]+)", proxies)[1], sums)
    origin.answer(go_proxy())
    done = flag_run.run(["--service", "go"], "go", "mod", "download", "example.test/greet@v1.0.0",
                        status=1)
    # No test can sign for that database, so go must end by refusing the module.
    assert "verifying" in done.stderr and not box.gateway.records("request", verdict="deny")
    assert origin.last.stream.sni == sums


@pytest.fixture
def maven(box):
    """Java takes the home directory from the list of users, not from HOME."""
    box.env["MAVEN_OPTS"] = f"-Duser.home={box.home}"
    return ["mvn", "-B", "-C", "validate"]


@pytest.mark.parametrize("mirror_of", ["*", pytest.param("central", marks=pytest.mark.nightly)])
def test_maven_reads_the_users_mirror(box, flag_run, origin, maven, mirror_of):
    flag_run.pin(MIRROR)
    origin.answer(maven_repository("/m2"))
    box.write("~/.m2/settings.xml", f"""<settings>
        <servers><server><id>corp</id><password>{SECRET}</password></server></servers>
        <mirrors><mirror><id>corp</id><mirrorOf>{mirror_of}</mirrorOf>
        <url>https://{MIRROR}/m2</url></mirror></mirrors></settings>""")
    box.write("pom.xml", POM)
    done = flag_run.run(["--service", "maven"], "sh", "-ec", f"""
        cat ~/.m2/settings.xml; {' '.join(maven)}
        {STATUS} -X PUT https://{MIRROR}/m2/test/app/1/app-1.pom
        {STATUS} https://{MIRROR}/other""")
    assert f"Building {GREETING}" in done.stdout and done.stdout.endswith("403 403 ")
    assert f"<mirrorOf>{mirror_of}<" in done.stdout
    assert {request.method for request in origin.requests} == {"GET"}


@pytest.mark.nightly
def test_maven_reads_its_default_repository(box, flag_run, origin, maven):
    box.write("pom.xml", POM)
    said = box.host(*maven, "--offline", status=1).stdout
    host, root = re.search(r"central \(https://([^/]+)([^)]*)", said).groups()
    flag_run.pin(host)
    origin.answer(maven_repository(root))
    assert f"Building {GREETING}" in flag_run.run(["--service", "maven"], *maven).stdout
