"""The real AWS CLI and MinIO's own client, in the sandbox, against a real MinIO."""

import base64
import gzip
import os
import shutil
import subprocess
import time
import zlib

import brotli
import pytest
import zstandard

from harness import SECRET, credential
from harness.ports import free_port
from harness.wait import eventually

S3 = "s3.example.test"
KEY_ID, SECRET_KEY = "AKIAMADEUP0000000001", "made/up+secret/access/key/0123456789abcd"
BIG = 20 * 1024 * 1024  # three parts for the AWS CLI
ODD_KEYS = ["a b+c.txt", "ünï/çödé=&@,;:$.txt", "100%25 (1)!*'~.txt", "q?x#y.txt"]


@pytest.fixture
def minio(peers, authority, tmp_path, request):
    """Gives its port. The parameter "plain" turns TLS off."""
    if getattr(request, "param", None) != "plain":
        identity = authority.issue(S3).read_text()
        certificate, mark, key = identity.partition("-----BEGIN PRIVATE")
        (tmp_path / "public.crt").write_text(certificate)
        (tmp_path / "private.key").write_text(mark + key)
    port = free_port()
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET_KEY, "MINIO_UPDATE": "off",
           "MINIO_BROWSER": "off", "HOME": str(tmp_path)}
    command = [peers / "minio.conda/bin/minio", "server", "--quiet", "--certs-dir", tmp_path,
               "--address", f"127.0.0.1:{port}", tmp_path / "data"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            eventually((tmp_path / "data/.minio.sys/config/iam/format.json").exists, "MinIO")
            yield port
        finally:
            server.kill()


def configure(gateway, port, scheme):
    gateway.env.update(REAL_ID=KEY_ID, REAL_KEY=SECRET_KEY)
    gateway.canaries |= {KEY_ID, SECRET_KEY}
    gateway.configure({
        "network": {"pin": {S3: f"127.0.0.1:{port}"}},
        "credentials": {"s3": {
            "aws": {"access_key_id": "env:REAL_ID", "secret_access_key": "env:REAL_KEY"},
            "hosts": [f"{scheme}://{S3}"],
        }},
        "agents": {"coder": {"credentials": ["s3"], "allow": [f"{scheme}://{S3}"]}},
    })


def test_the_aws_cli_lists_uploads_and_downloads(box, minio):
    configure(box.gateway, minio, "https")
    box.write("big").write_bytes(os.urandom(BIG))
    for key in ODD_KEYS:
        box.write(f"odd/{key}", key)
    done = box.sh(f"""
        export AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1
        s3() {{ aws --endpoint-url https://{S3} s3 "$@"; }}
        s3 mb s3://bucket
        s3 cp --quiet --recursive . s3://bucket/
        s3 ls --recursive s3://bucket/
        s3 cp --quiet --recursive s3://bucket/ /tmp/back
        diff -r . /tmp/back -x '.*'
        env""")
    assert all(f"odd/{key}" in done.stdout for key in ODD_KEYS)
    assert "AWS_ACCESS_KEY_ID=pst_" in done.stdout and "AWS_SECRET_ACCESS_KEY=" in done.stdout
    parts = box.gateway.records("request", method="PUT", path="/bucket/big", credential="s3")
    assert len(parts) == 3
    assert len(box.gateway.records("response", status=206)) == 3


PACK = {
    "gzip": lambda data: gzip.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstandard.ZstdCompressor(1).compress,
}
# Stores each directory's files with its name as their Content-Encoding. Downloads then go in
# ranges of 1 MiB.
STORE = f"""
    export AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1
    s3() {{ aws --endpoint-url https://{S3} s3 "$@"; }}
    s3 mb s3://bucket
    for coding in *; do
        s3 cp --quiet --recursive --content-encoding "$coding" "$coding" "s3://bucket/$coding"
    done
    export AWS_CONFIG_FILE=/tmp/config
    printf '[default]\\ns3=\\n multipart_threshold=1MB\\n multipart_chunksize=1MB\\n' >/tmp/config
"""


@pytest.mark.parametrize("has_secret", [
    pytest.param(False, id="no secret", marks=pytest.mark.nightly),
    pytest.param(True, id="a secret to look for")])
def test_p8_compressed_objects_come_back_identical_in_ranges_too(box, minio, has_secret):
    configure(box.gateway, minio, "https")
    if has_secret:
        box.gateway.configure(credential(hosts=[S3]), {"agents": {"coder": {"credentials": [
            "s3", "api"]}}})
    text = base64.encodebytes(os.urandom(2200_000))
    for coding, pack in {**PACK, "UTF-8": bytes}.items():
        box.write(f"{coding}/small").write_bytes(pack(KEY_ID.encode() + text[:100_000]))
        if coding in PACK:
            box.write(f"{coding}/big").write_bytes(pack(text))
    box.sh(STORE + """
        s3 cp --quiet --recursive s3://bucket/ /tmp/back
        diff -r . /tmp/back -x '.*'""")
    assert len(box.gateway.records("response", status=206)) == 3 * len(PACK)


def test_p1_a_compressed_object_that_holds_a_secret_is_not_delivered(box, minio):
    configure(box.gateway, minio, "https")
    box.gateway.configure(credential(hosts=[S3]), {"agents": {"coder": {"credentials": [
        "s3", "api"]}}})
    for coding, pack in PACK.items():
        box.write(f"{coding}/small").write_bytes(pack(SECRET.encode() * 2))
        box.write(f"{coding}/big").write_bytes(pack(os.urandom(2200_000) + SECRET.encode() * 2))
    done = box.sh(STORE + """
        mkdir /tmp/back
        AWS_MAX_ATTEMPTS=1 s3 cp --no-progress --recursive s3://bucket/ /tmp/back || echo "=$?"
        find /tmp/back -type f""")
    assert done.stdout.endswith("=1\n") and done.stderr.count("download failed") == 2 * len(PACK)
    assert done.stderr.count("occurred (secret_in_response)") == len(PACK)


@pytest.mark.parametrize("minio", ["plain"], indirect=True)
def test_signed_chunks_are_signed_again(box, minio, peers):
    """Without TLS, this client signs each chunk; with --checksum it sends a trailer instead."""
    configure(box.gateway, minio, "http")
    box.write("big").write_bytes(os.urandom(BIG))
    shutil.copy(peers / "minio.conda/bin/mc", box.workspace)
    done = box.sh(f"""
        export MC_HOST_s3="http://$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY@{S3}"
        ./mc -q mb s3/bucket
        ./mc -q --debug cp big s3/bucket/chunks
        ./mc -q --debug cp --checksum crc32c big s3/bucket/trailer
        ./mc cat s3/bucket/chunks | cmp - big
        ./mc cat s3/bucket/trailer | cmp - big""")
    forms = {line.split()[-1] for line in done.stderr.splitlines() if "Content-Sha256" in line}
    assert {"STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"} <= forms


def test_a_signed_trailer_is_signed_again(gateway, minio):
    """No client at hand sends this form. Its signatures are zeros, since all are made anew."""
    configure(gateway, minio, "https")
    session = gateway.start().session()
    now, zeros = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), "0" * 64
    signed = {"X-Amz-Date": now, "Authorization": (
        f"AWS4-HMAC-SHA256 Credential={session.env['AWS_ACCESS_KEY_ID']}/{now[:8]}/us-east-1/s3/"
        f"aws4_request, SignedHeaders=host, Signature={zeros}")}
    unsigned = {**signed, "X-Amz-Content-Sha256": "UNSIGNED-PAYLOAD"}
    checksum = base64.b64encode(zlib.crc32(b"hello").to_bytes(4, "big")).decode()
    body = (f"5;chunk-signature={zeros}\r\nhello\r\n0;chunk-signature={zeros}\r\n"
            f"x-amz-checksum-crc32:{checksum}\r\nx-amz-trailer-signature:{zeros}\r\n\r\n")

    assert session.request("PUT", f"https://{S3}/bucket", unsigned, "").status == 200
    stored = session.request("PUT", f"https://{S3}/bucket/key", {
        **signed, "X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
        "X-Amz-Trailer": "x-amz-checksum-crc32", "X-Amz-Decoded-Content-Length": 5}, body)
    assert stored.status == 200, stored
    assert session.get(f"https://{S3}/bucket/key", unsigned).body == b"hello"
