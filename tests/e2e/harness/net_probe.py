"""Programs that show what a network lets through. A name is "KIND HOST PORT"."""

from .wait import TIMEOUT

# It says which socket each arrival came to, and answers HTTP with the Authorization that it got.
SERVERS = """
import select, socket, sys
names = {}
for name in sys.argv[1:]:
    kind, host, port = name.split()
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET6 if ":" in host else 2
    server = socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    server.bind("\\0" + host if kind == "unix" else (host, int(port)))
    kind == "udp" or server.listen()
    names[server] = name
print("up", flush=True)
while (ready := select.select([*names, 0], [], [])[0][0]) != 0:
    if ready.type == socket.SOCK_DGRAM:
        print(names[ready], ready.recv(999), flush=True)
        continue
    with ready.accept()[0] as peer:
        print(names[ready], peer.recv(9999), flush=True)
        peer.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\nConnection: close\\r\\n\\r\\nok")
"""
PROBE = """
import concurrent.futures, socket, sys
def probe(name):
    kind, host, port = name.split()
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET6 if ":" in host else 2
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else 1) as client:
        client.settimeout(5)
        try:
            client.connect("\\0" + host if kind == "unix" else (host, int(port)))
            client.send(b"probe")
            return "sent"
        except OSError as error:
            return type(error).__name__
print(*concurrent.futures.ThreadPoolExecutor(20).map(probe, sys.argv[1:]))
"""
PYTHON = ("/usr/bin/python3", "-ISc")


def serve(container, *names, user=()):
    """Starts SERVERS in a Container's network. The result stops them, and says what arrived."""
    servers = container.neighbour(*user, *PYTHON, SERVERS, *names)
    assert servers.stdout.readline() == "up\n", servers.stderr.read()
    return lambda: servers.communicate(timeout=TIMEOUT)[0].splitlines()
