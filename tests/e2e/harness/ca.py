"""Certificate authorities for the tests' own servers."""

import datetime
import ipaddress
import secrets
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    """Its certificate is the file `path`."""

    def __init__(self, directory):
        self._directory = directory
        self._name = _name(f"Test CA {secrets.token_hex(4)}")
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts = {}
        self.path = directory / "ca.pem"
        self.path.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, 0), 2))

    def _sign(self, subject, key, extension, days_left):
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=days_left)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(end - datetime.timedelta(days=10))
            .not_valid_after(end)
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self._key, hashes.SHA256())
            .public_bytes(PEM)
        )

    def issue(self, *hosts, days_left=1):
        """A file with a new key and its certificate."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        path = self._directory / f"{secrets.token_hex(8)}.pem"
        path.write_bytes(
            self._sign(_name("Test server"), key, names, days_left)
            + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                serialization.NoEncryption())
        )
        return path

    def server_context(self, host, days_left=1, protocol="http/1.1"):
        key = host, days_left, protocol
        if key not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.issue(host, days_left=days_left))
            context.set_alpn_protocols([protocol, "http/1.1"])
            self._contexts[key] = context
        return self._contexts[key]
