"""Heavier clients inside `postern run`. Each has its own idea of proxies and of trust."""

import concurrent.futures

import grpc
import pytest

from harness import API, OPEN, OTHER, SECRET, reply
from harness.flag_run import BEARER, WITH_KEY
from harness.registries import GREETING, cargo_registry, guarded, site

FETCH = """
const headers = {Authorization: `Bearer ${process.env.API_KEY}`};
fetch(process.argv[1], {headers}).then(response => response.text()).then(console.log);
"""
JAVA = """
import java.net.URI;
import java.net.http.*;

class Fetch {
    public static void main(String[] arguments) throws Exception {
        var uri = URI.create(arguments[0]);
        var bearer = "Bearer " + System.getenv("API_KEY");

        var connection = uri.toURL().openConnection();
        connection.setRequestProperty("Authorization", bearer);
        System.out.println(new String(connection.getInputStream().readAllBytes()));

        var request = HttpRequest.newBuilder(uri).header("Authorization", bearer).build();
        var text = HttpResponse.BodyHandlers.ofString();
        System.out.println(HttpClient.newHttpClient().send(request, text).body());
    }
}
"""
GRPC = """
import grpc, os, sys
with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials()) as channel:
    metadata = [("authorization", "Bearer " + os.environ["API_KEY"])]
    print(channel.unary_unary("/test.Greeter/Greet")(b"agent", 10, metadata).decode())
"""
CARGO_MANIFEST = """
[package]
name = "app"
version = "0.1.0"
edition = "2021"

[dependencies]
greet = { version = "1", registry = "company" }
"""
CARGO_MIRROR = f"""
[source.crates-io]
replace-with = "corp"
[source.corp]
registry = "sparse+https://{OPEN}/"
"""
CARGO_CONFIG = f"""
[registries.company]
index = "sparse+https://{API}/"
credential-provider = "cargo:token"
"""


@pytest.fixture
def hello(origin):
    """A URL that says "hello" to the real key."""
    origin.answer(guarded(site({"/hello": reply("hello")}), BEARER))
    return f"https://{API}/hello"


def test_the_distributions_node_fetches(flag_run, hello):
    assert flag_run.output(WITH_KEY, "node", "-e", FETCH, hello) == "hello\n"


def test_a_node_that_heeds_proxy_variables_fetches(flag_run, use, hello):
    use("node.conda/bin")
    assert flag_run.output(WITH_KEY, "node", "-e", FETCH, hello) == "hello\n"


def test_both_of_javas_clients_fetch(box, flag_run, hello):
    box.write("Fetch.java", JAVA)
    assert flag_run.run(WITH_KEY, "java", "Fetch.java", hello).stdout == "hello\nhello\n"


def test_cargo_builds_with_a_crate_from_a_private_registry(box, flag_run, use, origin):
    use("rust.conda/bin")
    origin.answer(guarded(cargo_registry(f"https://{API}"), SECRET))
    box.write("Cargo.toml", CARGO_MANIFEST)
    box.write(".cargo/config.toml", CARGO_CONFIG)
    box.write("src/main.rs", 'fn main() { println!("{}", greet::GREETING); }')
    box.env["CARGO_REGISTRIES_COMPANY_TOKEN"] = SECRET
    flags = ["--secret", f"CARGO_REGISTRIES_COMPANY_TOKEN@GET {API}"]
    assert flag_run.output(flags, "cargo", "run", "--quiet") == f"{GREETING}\n"


@pytest.fixture
def greeter(authority):
    """The address of a gRPC server."""

    def greet(name, context):
        if dict(context.invocation_metadata()).get("authorization") != BEARER:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")
        return b"hello, " + name

    methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("test.Greeter", methods)])
        pem = authority.issue(API).read_bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(None).wait()


def test_grpc_calls_a_method(flag_run, greeter):
    flag_run.pin(API, to=greeter)
    assert flag_run.output(WITH_KEY, "/usr/bin/python3", "-c", GRPC, API) == "hello, agent\n"


def test_the_aws_cli_trusts_the_bundle(box, flag_run, origin):
    origin.answer(site({"/bucket/key": reply("hello")}))
    flag_run.output(["--allow", f"GET {API}"], "env", "AWS_EC2_METADATA_DISABLED=true", "aws",
                    "--no-sign-request", "--endpoint-url", f"https://{API}",
                    "s3api", "get-object", "--bucket", "bucket", "--key", "key", "object")
    assert (box.workspace / "object").read_text() == "hello"


def test_java_reads_the_trust_store(box, origin):
    said = box.sh("keytool -list -storepass changeit -keystore ${JAVA_TOOL_OPTIONS#*=}").stdout
    assert said.count("trustedCertEntry") == 2


# Postern asks these clients on the host, so nothing that an agent has left may have a say.

@pytest.fixture
def planted(box):
    """A program of the agent's, which must not run."""
    yield box.write("bin/java", f'#!/bin/sh\n: >{box.home}/ran\nexec "$@"\n', 0o755)
    assert not (box.home / "ran").exists()


def test_cargo_is_asked_without_the_projects_cargo_home(box, use, planted):
    use("rust.conda/bin")
    box.env["CARGO_HOME"] = str(box.workspace / "home")
    box.write("home/config.toml", f'[build]\nrustc-wrapper = "{planted}"\n')
    box.write("~/.cargo/config.toml", CARGO_MIRROR)
    done = box.sh("cat ~/.cargo/config.toml", flags=["--service", "cargo"])
    assert f"sparse+https://{OPEN}/" in done.stdout and "without $CARGO_HOME" in done.stderr


def test_a_writable_cargo_cache_names_no_host(box, flag_run, use, origin):
    use("rust.conda/bin")
    flag_run.pin(OPEN, OTHER)
    box.write("~/.cargo/config.toml", CARGO_MIRROR)
    box.write(f"~/.cargo/registry/index/{OPEN}-0123456789abcdef/config.json",
              f'{{"dl": "https://{OTHER}/files"}}')
    curl = f"for at in {OPEN} {OTHER}; do curl -so /dev/null -w %{{http_code}} https://$at; done"
    for more, said in ([], "200200"), (["--write", box.home / ".cargo/registry"], "200403"):
        assert flag_run.run(["--service", "cargo", *more], "sh", "-c", curl).stdout == said


def test_maven_is_asked_without_the_projects_java(box, planted):
    box.env |= {"JAVA_HOME": str(box.workspace), "MAVEN_OPTS": f"-Duser.home={box.home}"}
    cache = box.write("~/.m2/repository/file").parent
    box.run("true", flags=["--service", "maven", "--write", cache])


@pytest.mark.nightly
def test_maven_names_the_settings_that_it_has_read(box):
    box.env["MAVEN_OPTS"] = f"-Duser.home={box.home}/other"
    path = box.write("~/other/.m2/settings.xml", "<settings/>")
    said = box.run("true", flags=["--service", "maven", "--write", path.parent], status=125).stderr
    assert f"it reads {path}, which" in said


def test_npm_and_pip_are_asked_without_the_projects_settings(box):
    box.write("~/.npmrc", f"registry=https://{OPEN}/\n")
    box.write("~/.config/pip/pip.conf", f"[global]\nindex-url = https://{OPEN}/\n")
    hook = box.write("hook.js", f"require('fs').writeFileSync('{box.home}/ran', '')")
    box.host("python3", "-m", "venv", "--without-pip", ".venv")
    box.env |= {
        "NODE_OPTIONS": f"--require {hook}", "VIRTUAL_ENV": f"{box.workspace}/.venv",
        "PATH": f"{box.workspace}/.venv/bin:{box.env['PATH']}",
        "npm_config_userconfig": str(box.write("rc", f"registry=https://{OTHER}/\n")),
        "PIP_CONFIG_FILE": str(box.write("conf", f"[global]\nindex-url = https://{OTHER}/\n"))}
    done = box.sh("echo $npm_config_registry $PIP_INDEX_URL",
                  flags=["--service", "npm", "--service", "pip"])
    assert done.stdout.split() == [f"https://{OPEN}/"] * 2 and not (box.home / "ran").exists()
    assert done.stderr.count("was asked for its registry without") == 2


@pytest.mark.parametrize("service, path", [
    ("go", ".config/go/env"), ("maven", ".m2/settings.xml"), ("cargo", ".cargo/config.toml"),
    ("pip", ".config/pip/pip.conf"), ("pip", "xdg/pip/pip.conf"), ("npm", "global/etc/npmrc")])
def test_a_client_with_writable_settings_is_refused(box, use, service, path):
    use("rust.conda/bin")
    box.write("~/.npmrc", f"prefix={box.home}/global\n")
    box.env["XDG_CONFIG_DIRS"] = f"{box.home}/xdg"
    path = box.write(f"~/{path}")
    said = box.run("true", flags=["--service", service, "--write", path.parent], status=125).stderr
    assert f"it reads {path}, which" in said


@pytest.mark.parametrize("service, path, text, said", [
    ("maven", ".m2/settings.xml", f"<settings><a>{SECRET}</b>", "Non-parseable settings"),
    ("cargo", ".cargo/config.toml", f'token = "{SECRET}', "could not load Cargo configuration"),
], ids=["maven", "cargo"])
def test_broken_settings_are_named_and_not_quoted(box, use, service, path, text, said):
    """A user who is in no list of users has Maven find the settings by HOME."""
    use("rust.conda/bin")
    if not box.as_user:
        box.env["MAVEN_OPTS"] = f"-Duser.home={box.home}"
    box.write(f"~/{path}", text)
    error = box.run("true", flags=["--service", service], status=125).stderr
    assert said in error and SECRET not in error


def test_cargo_and_go_keep_the_users_preferences_and_no_secret(box, use):
    use("rust.conda/bin")
    box.write("~/.cargo/config.toml", f'[alias]\nv = "version"\n[registry]\ntoken = "{SECRET}"\n'
                                      + CARGO_MIRROR)
    box.write("~/.config/go/env", f"GOFLAGS=-mod=mod -ldflags=-X=a.b={SECRET} -tags=a,b\n")
    flags, version, config = box.sh("go env GOFLAGS; cargo v; cat ~/.cargo/config.toml", flags=[
        "--service", "cargo", "--service", "go"]).stdout.split("\n", 2)
    assert flags == "-mod=mod -tags=a,b" and version.startswith("cargo 1.")
    assert f"sparse+https://{OPEN}/" in config and SECRET not in config
