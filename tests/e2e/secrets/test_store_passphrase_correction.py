"""A store that release 0.1.0 locked with a passphrase in quotes."""

import base64
import hashlib
import json

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness.sources import names
from test_store import LOCK, lock_with, store_file


def write_store(gateway, passphrase, entries):
    """As docs/internals.md gives the format, so it may hold what Postern would not write."""
    def seal(key, plain, bound):
        nonce = AESGCM.generate_key(128)[:12]
        return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, plain, bound))

    key, salt = AESGCM.generate_key(256), "s" * 32
    wrapping = hashlib.scrypt(passphrase.encode(), salt=salt.encode(), n=2**17, r=8, p=1,
                              maxmem=2**28, dklen=32)
    header = json.dumps({"format": "postern-store", "version": 1, "lock": "passphrase",
                         "salt": salt, "wrapped": seal(wrapping, key, b"postern-store").decode()})
    plain = "".join(f"{name} {len(value.encode())}\n{value}" for name, value in entries.items())
    for directory in (gateway.state, store_file(gateway).parent):
        directory.mkdir(0o700, parents=True, exist_ok=True)
    store_file(gateway).touch(0o600)
    store_file(gateway).write_bytes(
        b"%s\n%s\n" % (header.encode(), seal(key, plain.encode(), header.encode())))
    lock_with(gateway, "passphrase", passphrase)


def test_the_advice_of_rekey_keeps_the_store_open(gateway):
    write_store(gateway, f'"{LOCK}"', {"a": "some-value"})
    assert "--old-passphrase file:COPY" in gateway.run("secret", "rekey", status=1).stderr
    (gateway.home / "COPY").write_text(f'"{LOCK}"\n')
    lock_with(gateway, "passphrase", LOCK)
    gateway.run("secret", "rekey", "--old-passphrase", "file:COPY")
    assert names(gateway) == ["a"]
