"""Heavier clients inside `postern run`. Each has its own idea of proxies and of trust."""

import concurrent.futures

import grpc
import pytest

from harness import API, SECRET, reply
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
