"""`postern fence`, and the guards of the rules that it shares with the users back end."""

import pytest

from harness.container import ADDRESS, AGENT, BROKER, Container
from harness.net_probe import PROBE, PYTHON, serve

FENCE = ("fence", "--exempt", str(BROKER))
# Sends a TCP segment with these flags and options to a server of its own, and prints the answer's
# flags. Only with NET_RAW can a test choose them; the kernel sends such segments by itself.
SEGMENT = """
import socket, struct, sys
host, flags, options = sys.argv[1], int(sys.argv[2]), bytes.fromhex(sys.argv[3])
server = socket.create_server((host, 8000))
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
head = struct.pack(">HHIIBBH", 4000, 8000, 1, 0, 20 + len(options) << 2, flags, 999)
summed = socket.inet_aton(host) * 2 + struct.pack(">HH", 6, 20 + len(options)) + head + options
check = -int.from_bytes(summed, "big") % 0xFFFF
try:
    raw.sendto(head + struct.pack(">HH", check, 0) + options, (host, 0))
except PermissionError:
    pass
raw.settimeout(float(sys.argv[4]))
try:
    while (packet := raw.recv(99))[20:22] != struct.pack(">H", 8000):
        pass
    print(packet[33])
except TimeoutError:
    print(0)
"""
FIN, SYN, RST, ACK = 1, 2, 4, 16


@pytest.fixture
def container(gateway, programs):
    return Container(gateway, programs)


def fence(container, *flags, **options):
    return container.postern(*FENCE, *flags, capabilities=["net_admin"], **options)


def as_user(user, *flags):
    return "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *flags


def test_every_user_is_held_but_the_exempt(container):
    fence(container, "--exempt=7")
    fence(container, "--exempt=1337", "--exempt=10002", "--exempt=1337")  # replaces the first
    names = [f"{kind} {host} 53" for kind in ("tcp", "udp") for host in (ADDRESS, "2001:db8::1")]
    container.network("sh", "-c", "echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start")
    arrivals = serve(container, *names, user=as_user(BROKER))

    for user in 0, 7, 1336, 1338, BROKER - 1, AGENT, 2**32 - 2:
        said = container.network(*as_user(user), *PYTHON, PROBE, *names).split()
        assert said == [*["ConnectionRefusedError"] * 2, *["PermissionError"] * 2], user
    for user in 1337, BROKER, 10002:
        assert container.network(*as_user(user), *PYTHON, PROBE, *names).split() == ["sent"] * 4
    assert sorted(arrivals()) == sorted(f"{name} b'probe'" for name in names * 3)


def test_enter_refuses_a_user_that_is_not_held(container):
    def enter(user):
        container.as_user = as_user(user)[1:]
        return container.postern("enter", "--fenced", "--wait=0", "--", "true", status=125).stderr

    assert "run `postern fence` first" in enter(AGENT)
    container.as_user = []
    fence(container)
    assert "run `postern fence` first" in enter(BROKER)
    assert "no session in /session" in enter(AGENT)


def test_it_leaves_a_nodes_network_alone(container):
    container.network("ip", "link", "add", "cni0", "type", "bridge")
    assert "turn hostNetwork off" in fence(container, status=1).stderr
    assert container.network("nft", "list", "tables") == ""


def test_mistakes_name_their_cure(container):
    assert "--exempt 10001" in container.postern("fence", status=2).stderr
    for user in "gateway", "-1", "", 2**32 - 2:
        assert "is not a user's number" in fence(container, f"--exempt={user}", status=2).stderr
    assert "more than 64" in fence(container, *["--exempt=1"] * 64, status=2).stderr
    assert "NET_ADMIN" in container.postern(*FENCE, capabilities=[], status=1).stderr
    assert "use Postern's image" in fence(container, "--copy-enter=/tmp", status=1).stderr


@pytest.mark.parametrize("host, flags, options, answer", [
    ("127.0.0.1", SYN, "", SYN | ACK),
    ("127.0.0.1", SYN, "22020101", RST | ACK),
    ("127.0.0.1", SYN, "fe04f989", RST | ACK),
    (ADDRESS, SYN, "", RST | ACK),
    (ADDRESS, SYN | FIN, "", 0),
], ids=["plain", "fast open", "experimental fast open", "outside", "invalid"])
def test_what_a_segment_gets(container, host, flags, options, answer):
    fence(container)
    user = as_user(AGENT, "--inh-caps=+net_raw", "--ambient-caps=+net_raw")
    said = container.network(*user, *PYTHON, SEGMENT, host, str(flags), options,
                             "10" if answer else "0.2")
    assert int(said) == answer
