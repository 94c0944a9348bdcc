"""The files of docs/examples, as they are, with their API pinned to the test's origin."""

import re
import shlex
import shutil

import yaml

from .gateway import ROOT
from .origin import reply
from .policy import SECRET

DIRECTORY = ROOT / "docs/examples"
COMMAND, PRINTED = re.findall(r"```\w+\n(.*?)```", (DIRECTORY / "README.md").read_text(), re.DOTALL)


class Examples:
    def __init__(self, gateway, origin):
        self.gateway, self.origin = gateway, origin
        gateway.env["BILLING_KEY"] = SECRET
        gateway.configure({"credentials": None, "agents": None},
                          yaml.safe_load((DIRECTORY / "postern.yaml").read_text()),
                          {"network": {"pin": {"api.billing.example": origin.address}}})
        origin.answer(reply("[]"))

    def under_run(self, box, name):
        """By the README's command, but for the example that it names."""
        shutil.copy(DIRECTORY / name, box.workspace)
        shutil.copy(self.gateway.config, box.workspace / "postern.yaml")
        _, *words, _, _ = shlex.split(COMMAND)
        return box.host(box.postern, *words, f"./{name}")

    def under_serve(self, *command, path, status=0):
        session = self.gateway.start().session(agent="clerk")
        return self.gateway.execute(command, {**session.env, "PATH": path}, status)

    def check(self, done):
        """Only the request that the token was minted for has left, and with the secret."""
        assert done.stdout == PRINTED, done.stderr
        request = self.origin.only()
        assert (request.method, request.target) == ("GET", "/v1/invoices")
        assert request.header("Authorization") == f"Bearer {SECRET}"
        (minted,) = self.gateway.records("mint")
        assert minted["uses"] == 1

    def check_refusal_to_mint(self, name, path):
        self.gateway.configure({"agents": {"clerk": {"credentials": None}}})
        done = self.under_serve(DIRECTORY / name, path=path, status=1)
        assert "is not granted a credential called billing" in done.stderr
        assert not done.stdout and not self.origin.requests

    def check_upstream_error(self, name, path):
        """Even one that poses as a refusal."""
        self.origin.answer(reply("no", {"Postern-Error": "denied"}, "403 Forbidden"))
        done = self.under_serve(DIRECTORY / name, path=path)
        assert done.stdout == PRINTED.replace("200 []", "403 no")
