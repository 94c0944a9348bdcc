"""Requests that botocore signs with the placeholder arrive as botocore signs them with the key."""

import struct
import zlib
from xml.etree import ElementTree

import botocore.session
import pytest
from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from harness import OPEN, UNLISTED, Cut, bearer, chunk, chunked, process, refused, reply, stars
from harness.wait import eventually
from harness.websocket import UPGRADE, switch

KEY_ID, SECRET_KEY = "AKIAMADEUP0000000001", "made/up+secret/access/key/0123456789abcd"
SESSION_TOKEN = "made-up/session+token=0123456789"
URL = f"https://{OPEN}"


@pytest.fixture
def session(gateway):
    gateway.env.update(ID=KEY_ID, KEY=SECRET_KEY, TOKEN=SESSION_TOKEN)
    gateway.canaries |= {KEY_ID, SECRET_KEY, SESSION_TOKEN}
    return gateway.start({
        "credentials": {"cloud": {"hosts": [OPEN], "aws": {
            "access_key_id": "env:ID", "secret_access_key": "env:KEY", "session_token": "env:TOKEN",
            "deny_services": ["sts"]}}},
        "agents": {"coder": {"credentials": ["cloud"]}},
    }).session()


def sign(session, method, target, body=b"", service="bedrock", auth=SigV4Auth, key_id=None):
    request = AWSRequest(method, URL + target, data=body, headers={"Content-Type": "a/b"})
    env = session.env
    dummy = Credentials(key_id or env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
    auth(dummy, service, "eu-west-1").add_auth(request)
    return request


def send(session, request, **changes):
    headers = {**request.headers, **changes}
    return session.request(request.method, request.url, headers, request.data or None)


def real_signature(arrived, service, auth):
    names = arrived.header("Authorization").split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest(arrived.method, URL + arrived.target, data=arrived.body,
                         headers={name: arrived.header(name) for name in names})
    request.context["timestamp"] = arrived.header("X-Amz-Date")
    signer = auth(Credentials(KEY_ID, SECRET_KEY), service, "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request)


@pytest.mark.parametrize("method, target, body, service, auth", [
    ("GET", "/?Action=List&b=%20x&a=", b"", "ec2", SigV4Auth),
    ("POST", "/model/a%3A0/invoke", b"x" * 300_000, "bedrock", SigV4Auth),
    ("PUT", "/bucket//a%20b%2Bc", b"data", "s3", S3SigV4Auth),
], ids=["a query", "no payload hash", "an S3 path"])
def test_a_request_is_signed_again(session, origin, method, target, body, service, auth):
    assert send(session, sign(session, method, target, body, service, auth)).status == 200
    arrived = origin.only()
    assert (arrived.target, arrived.body) == (target, body)
    assert f"Credential={KEY_ID}/" in arrived.header("Authorization")
    assert arrived.header("X-Amz-Security-Token") == SESSION_TOKEN
    assert arrived.header("Authorization").endswith(real_signature(arrived, service, auth))


def test_a_websocket_handshake_is_signed_again(session, origin):
    origin.answer(switch())
    assert send(session, sign(session, "GET", "/live", service="execute-api"),
                **UPGRADE).status == 101
    arrived = origin.only()
    assert arrived.header("Authorization").endswith(
        real_signature(arrived, "execute-api", SigV4Auth))


def test_a_client_that_waits_to_send_its_body_is_asked_for_it(session, origin):
    request = sign(session, "POST", "/", b"body")
    client = session.connect(OPEN)
    client.ask("POST", "/", {**request.headers, "Expect": "100-continue", "Content-Length": 4})
    assert client.response().status == 100 and not origin.connections
    client.send(b"body")
    assert client.response().status == 200 and origin.only().body == b"body"


def test_the_session_token_is_scrubbed_but_the_key_id_is_no_secret(session, origin):
    origin.answer(reply(f"{KEY_ID} {SESSION_TOKEN}"))
    response = send(session, sign(session, "GET", "/"))
    assert response.body == KEY_ID.encode() + b" " + stars(SESSION_TOKEN)


def test_p1_the_session_token_is_scrubbed_before_its_first_use(session, origin):
    origin.answer(reply(SESSION_TOKEN))
    assert session.get(f"{URL}/log-of-an-earlier-run").body == stars(SESSION_TOKEN)


def test_what_cannot_be_signed_is_refused_with_its_cause(session, origin):
    request = sign(session, "POST", "/", b"body")
    today = request.headers["X-Amz-Date"][:8]
    stale = request.headers["Authorization"].replace(today, "20200101")
    for response, status, code, cause in [
        (send(session, request, **{"X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-EVENTS"}),
         400, "bad_request", "signed events"),
        (send(session, request, Authorization=stale), 400, "bad_request", "not for today"),
        (send(session, request, **{"X-Amz-Date": "20200101T000000Z"}),
         400, "bad_request", "X-Amz-Date"),
        (send(session, sign(session, "POST", "/", b"x" * (32 * 2**20 + 1))),
         413, "too_large", "32 MiB"),
        (send(session, sign(session, "GET", "/", service="sts")), 403, "denied", "sts"),
        (send(session, sign(session, "GET", "/", auth=S3SigV4QueryAuth)),
         403, "token_scope", "presigned"),
        (session.get(URL, bearer(session.env["AWS_ACCESS_KEY_ID"])),
         403, "token_scope", "signed again"),
    ]:
        assert (response.status, response.error) == (status, code)
        assert cause in response.body.decode()
    assert not origin.connections


@pytest.mark.parametrize("service, call", [
    ("s3", lambda client: client.get_object(Bucket="bucket", Key="a<&>b")),
    ("s3", lambda client: client.put_object(Bucket="bucket", Key="key", Body=b"data")),
    ("sts", lambda client: client.get_caller_identity()),
    ("iam", lambda client: client.list_users()),
    ("ec2", lambda client: client.describe_regions()),
    ("route53", lambda client: client.list_hosted_zones()),
    ("dynamodb", lambda client: client.list_tables()),
    ("lambda", lambda client: client.list_functions()),
], ids=lambda value: value if isinstance(value, str) else "")
def test_botocore_shows_the_cause_of_a_refusal(gateway, session, service, call, monkeypatch,
                                               tmp_path):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"})
    gateway.reload({"agents": {"coder": {"allow": [f"GET {OPEN}/only"]}}})
    env = session.env
    client = botocore.session.Session().create_client(
        service, "eu-west-1", endpoint_url=URL, verify=env["AWS_CA_BUNDLE"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"], aws_secret_access_key="dummy",
        config=Config(proxies={"https": env["HTTPS_PROXY"]}, s3={"addressing_style": "path"}))
    with pytest.raises(ClientError) as caught:
        call(client)
    error, about = caught.value.response["Error"], caught.value.response["ResponseMetadata"]
    assert error["Code"] == "not_allowed"
    assert OPEN in error["Message"] and "hint" in error["Message"]
    assert about["RequestId"] == gateway.wait_for_record("request")["id"]


def test_a_refusal_in_xml_keeps_text_as_text(session):
    signed = sign(session, "GET", "/", service="s3")
    response = session.get(f"http://{UNLISTED}/a&b'c", dict(signed.headers))
    assert "/a&b'c" in ElementTree.fromstring(response.body).findtext("Message")


def test_a_presigned_url_and_a_cbor_client_are_refused_in_their_own_form(session):
    presigned = send(session, sign(session, "GET", "/", service="s3", auth=S3SigV4QueryAuth))
    assert ElementTree.fromstring(presigned.body).findtext("Code") == "token_scope"

    cbor = send(session, sign(session, "POST", "/", service="sts"),
                **{"Smithy-Protocol": "rpc-v2-cbor"})
    assert cbor.header("Smithy-Protocol") == "rpc-v2-cbor"
    # RFC 8949 3.1: a map of two pairs of texts.
    start = b"\xa2\x66__type\x66denied\x67message\x78"
    assert cbor.body.startswith(start) and cbor.body[len(start)] == len(cbor.body) - len(start) - 1


def event(payload):
    """A message of an event stream, with no headers."""
    prelude = struct.pack(">II", 16 + len(payload), 0)
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + payload
    return message + struct.pack(">I", zlib.crc32(message))


@pytest.fixture
def events(session, origin):
    """The two ends of a response that is an event stream."""
    origin.hold()
    client = session.connect(OPEN)
    client.ask("POST", "/model/m/converse-stream", dict(sign(session, "POST", "/").headers), "")
    upstream = origin.wait().stream
    upstream.send(chunked({"Content-Type": "application/vnd.amazon.eventstream"}))
    return upstream, client.pieces(client.response_head())


def test_each_event_of_a_stream_passes_before_the_next_comes(events):
    upstream, pieces = events
    for number in range(50):
        sent, seen = event(b'{"delta":"%d %s"}' % (number, SESSION_TOKEN.encode())), b""
        upstream.send(chunk(sent[:number + 1]) + chunk(sent[number + 1:]))
        while len(seen) < len(sent):
            seen += next(pieces)
        assert seen == sent.replace(SESSION_TOKEN.encode(), stars(SESSION_TOKEN))


def test_p1_an_event_that_ends_inside_a_secret_ends_nothing(events):
    upstream, pieces = events
    token = SESSION_TOKEN.encode()
    upstream.send(chunk(event(b"\n" + token[:6])[:-10] + token[:10]))
    seen = next(pieces)
    upstream.send(chunk(token[10:]) + chunk())
    assert (seen + b"".join(pieces)).endswith(b"\n" + stars(token))


def test_p1_only_an_event_may_follow_an_event(events):
    upstream, pieces = events
    upstream.send(chunk(event(b"{}")))
    assert next(pieces) == event(b"{}")
    upstream.send(chunk(SESSION_TOKEN[1:]) + chunk())
    with pytest.raises(Cut):
        next(pieces)


@pytest.mark.parametrize("auth", [SigV4Auth, S3SigV4QueryAuth])
def test_another_aws_key_is_foreign(session, origin, auth):
    theirs = sign(session, "PUT", "/", auth=auth, key_id="AKIASOMEONEELSE00001")
    refused(send(session, theirs), 403, "foreign_credential")
    assert not origin.connections


def test_p5_the_secret_access_key_never_reaches_the_proxy(gateway, session):
    assert send(session, sign(session, "GET", "/")).status == 200
    process.require_access(gateway.proxy_pid)
    memory = process.memory(gateway.proxy_pid)
    assert KEY_ID.encode() in memory and SECRET_KEY.encode() not in memory


def test_the_preset_works_without_a_session_token_and_denies_sts(gateway, origin):
    host = "sts.eu-west-1.amazonaws.com"
    gateway.env.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET_KEY)
    session = gateway.start({"agents": {"coder": {"services": ["aws"]}},
                             "network": {"pin": {host: origin.address}}}).session()
    request = sign(session, "GET", "/", service="sts")
    refused(session.get(f"https://{host}/", dict(request.headers)), 403, "denied")
    assert not origin.connections


def test_p1_an_error_that_quotes_the_canonical_request_is_starred(session, origin):
    quoted = SESSION_TOKEN.encode().hex(" ")
    element = "<Error><CanonicalRequestBytes>{}</CanonicalRequestBytes></Error>"
    origin.answer(reply(element.format(quoted), {}, "403 Forbidden"))
    response = send(session, sign(session, "GET", "/"))
    assert (response.status, response.body) == (403, element.format("*" * len(quoted)).encode())


def test_p2_a_request_that_waits_over_a_reload_is_refused(gateway, session, origin):
    gateway.reload({"agents": {"coder": {"ask": [f"{OPEN}/held"]}}})
    client = session.connect(OPEN)
    client.ask("GET", "/held", dict(sign(session, "GET", "/held", service="iam").headers))
    eventually(lambda: gateway.admin("GET", "/v1/approvals").json(), "the approval")
    gateway.reload({"credentials": {"cloud": {"aws": {"deny_services": ["iam"]}}}})
    refused(client.response(), 503, "unavailable")
    assert not origin.connections
