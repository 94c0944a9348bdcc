"""git-http-backend as a script for an Origin."""

import os
import subprocess

from .origin import reply
from .wait import TIMEOUT

CGI_HEADERS = {
    "CONTENT_TYPE": "Content-Type",
    "HTTP_CONTENT_ENCODING": "Content-Encoding",
    "HTTP_GIT_PROTOCOL": "Git-Protocol",
}


def git_backend(root, authorization):
    """Serves the bare repositories under `root` to requests with exactly this Authorization."""

    def script(request, stream):
        if request.header("Authorization") != authorization:
            challenge = {"WWW-Authenticate": 'Basic realm="git"'}
            return stream.send(reply("who are you?", challenge, "401 Unauthorized"))
        path, _, query = request.target.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            **{key: request.header(name) or "" for key, name in CGI_HEADERS.items()},
        }
        done = subprocess.run(["git", "http-backend"], env=env, input=request.body, check=True,
                              stdout=subprocess.PIPE, timeout=TIMEOUT)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        headers.pop("Content-Length", None)
        stream.send(reply(body, headers, headers.pop("Status", "200 OK")))

    return script
