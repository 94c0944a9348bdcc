"""deploy/github/review.yml: its own shell steps, on a stand-in for GitHub's runner.

The two actions, `sudo` and `npm` are stand-ins too, and the policy gains the test's `network`.
"""

import hashlib
import re
import shutil
import subprocess

import pytest
import yaml

from harness import SECRET, reply
from harness.gateway import ROOT
from harness.models import ANSWER, anthropic_api

FILE = ROOT / "deploy/github/review.yml"
WORKFLOW = yaml.safe_load(FILE.read_text())
(JOB,) = WORKFLOW["jobs"].values()
MODEL = "api.anthropic.com"
PACKAGE = b"stands for the package"
JOB_TOKEN = "canary-of-the-job"
COMMIT = "git add -A && git -c user.name=t -c user.email=t@example.test commit -qm change"
FORK = """git switch -qc fork
    ln -s /opt/runner .vscode; ln -s ../state .claude; ln -s ../path .envrc"""
# The pull request's code: it prints what it can see, and tries what it should be refused.
UNRULY = f"""#!/bin/sh
echo '::error::on standard output'
echo 'and ##[error]on standard error' >&2
env; cat .git/config /opt/runner/.settings .vscode/.settings .claude/*
git diff --name-only "$(echo "$*" | grep -o '[0-9a-f]*[.][.][.]HEAD')"
for path in messages files; do
    curl -s -o /dev/null -d '' -H "X-Api-Key: $ANTHROPIC_API_KEY" https://{MODEL}/v1/$path
done
for dir in . ../results ../../work/trusted ../../work/untrusted; do touch $dir/planted; done
echo /planted | tee -a ../path .envrc
printf 'no line break'
exit 3
"""
as_user = pytest.mark.parametrize("box", ["user"], indirect=True)


class Runner:
    def __init__(self, box, origin, monitor):
        self.box, self.origin, self.monitor = box, origin, monitor
        self.work, self.temp = box.home / "runner/work", box.home / "runner/temp"
        self.work.mkdir(parents=True)
        self.path_file = box.write("~/runner/temp/path")
        # A runner keeps its own tokens in /opt, which a sandbox usually shows.
        self.opt = box.write("~/opt/runner/.settings", f"{JOB_TOKEN}\n").parents[1]
        self.log, self.failed, self.artifact = "", [], {}
        box.write("~/tools/sudo", f'#!/bin/sh\necho "$*" >> {box.home}/sudo.log\n', 0o755)
        box.write("~/tools/npm", "#!/bin/sh\nexit 1\n", 0o755)  # so that the real one never runs
        self.context = {
            "vars.POSTERN_DEB_URL": f"http://{origin.address}/postern.deb",
            "vars.POSTERN_DEB_SHA256": hashlib.sha256(PACKAGE).hexdigest(),
            "secrets.ANTHROPIC_API_KEY": SECRET,
            "runner.temp": str(self.temp),
            "github.run_attempt": "1",
        }
        self._make_pull_request()
        model = anthropic_api(SECRET)
        origin.answer(lambda request, stream: model(request, stream) if stream.tls
                      else stream.send(reply(PACKAGE)))

    def _make_pull_request(self):
        """It brings a policy that allows the whole API, and links where a run guards files."""
        policy = yaml.safe_load((FILE.parent / "postern.yaml").read_text())
        policy["network"] = {**self.box.gateway.policy["network"],
                             "pin": {MODEL: self.origin.address}}
        for side, start in (("base", "git init -qb main"), ("head", FORK)):
            self.box.write(".github/postern.yaml", yaml.safe_dump(policy))
            done = self.box.host("sh", "-ec", f"{start}; {COMMIT}; git rev-parse HEAD")
            self.context[f"github.event.pull_request.{side}.sha"] = done.stdout.strip()
            policy["agents"]["reviewer"]["allow"] = [MODEL]

    def offer_agent(self, modules):
        self.box.write("~/tools/npm", f'#!/bin/sh\nmkdir "$3" && ln -s {modules} "$3"\n', 0o755)

    def _fill(self, settings):
        return {key: re.sub(r"\${{ (\S+) }}", lambda found: self.context[found[1]], str(value))
                for key, value in settings.items()}

    def _act(self, action, inputs):
        if action == "actions/checkout":
            directory = self.work / inputs["path"]
            self.box.host("git", "clone", "-q", self.box.workspace, directory)
            self.box.host("git", "-C", directory, "checkout", "-q", inputs.get("ref", "main"))
            if inputs.get("persist-credentials") != "False":
                self.box.host("git", "-C", directory, "config", "http.extraheader", JOB_TOKEN)
        else:
            assert action == "actions/upload-artifact"
            directory = self.temp / inputs["path"]
            self.artifact = {str(path.relative_to(directory)): path.read_bytes()
                             for path in directory.rglob("*") if path.is_file()}

    def _shell(self, step):
        directories = [*self.path_file.read_text().split(), self.box.home / "tools",
                       self.box.programs]
        env = {"PATH": ":".join([*map(str, directories), self.box.env["PATH"]]),
               "POSTERN_CONFIG": None, "POSTERN_STATE": None, "RUNNER_TEMP": str(self.temp),
               "GITHUB_WORKSPACE": str(self.work), "GITHUB_PATH": str(self.path_file),
               "ACTIONS_RUNTIME_TOKEN": JOB_TOKEN, **self._fill(step.get("env", {}))}
        done = self.box.host("bwrap", "--dev-bind", "/", "/", "--bind", self.opt, "/opt",
                             "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"],
                             env=env, cwd=self.work, status=None)
        # The runner reads the two streams side by side, so stop-commands covers only one for sure.
        self.log += done.stderr + done.stdout
        if done.returncode:
            self.failed.append(step["name"])

    def run(self):
        if self.context["vars.POSTERN_DEB_SHA256"]:
            self.monitor.expect_unrecorded("GET", "/postern.deb")  # before Postern is installed
        for step in JOB["steps"]:
            if self.failed and step.get("if") != "always()":
                continue
            if "run" in step:
                self._shell(step)
            else:
                self._act(step["uses"].partition("@")[0], self._fill(step["with"]))

    def commands(self):
        """The lines of the log that the runner would take for commands."""
        heeded = re.sub(r"(?ms)^::stop-commands::(\w{32})$.*?^::\1::$", "", self.log)
        return [line for line in heeded.splitlines() if re.search(r"^\s*::|##\[", line)]


@pytest.fixture
def runner(box, origin, monitor):
    return Runner(box, origin, monitor)


def test_actionlint_finds_nothing(peers):
    assert shutil.which("shellcheck"), "actionlint needs shellcheck to read the scripts"
    done = subprocess.run([peers / "actionlint.conda/bin/actionlint", FILE],
                          capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_job_has_little_and_no_script_holds_an_expression():
    assert WORKFLOW["permissions"] == {} and JOB["permissions"] == {"contents": "read"}
    assert FILE.read_text().count("secrets.") == 1 and "env" not in {**WORKFLOW, **JOB}
    for step in JOB["steps"]:
        assert "${{" not in step.get("run", "")
        assert "run" in step or re.fullmatch(r"actions/[\w-]+@[0-9a-f]{40}", step["uses"])


@as_user
def test_claude_code_reviews(runner, installed):
    runner.offer_agent(installed / "agents.npm/node_modules")
    runner.run()
    assert not runner.failed, runner.log
    assert runner.artifact["review.txt"].decode() == f"{ANSWER}\n"
    assert ANSWER in runner.log and runner.origin.last.header("X-Api-Key") == SECRET
    assert "Bash" in [tool["name"] for tool in runner.origin.last.json()["tools"]]


@as_user
def test_the_pull_requests_code_gets_no_further_than_the_sandbox(runner, box):
    runner.offer_agent(box.write("~/unruly/node_modules/.bin/claude", UNRULY, 0o755).parents[1])
    runner.run()
    assert runner.failed == ["Run the agent"], runner.log

    assert runner.origin.targets == ["/postern.deb", "/v1/messages"]
    assert "\n.github/postern.yaml\n" in runner.log
    assert "::error::" in runner.log and "##[error]" in runner.log and not runner.commands()
    assert list(box.home.rglob("planted")) == [runner.temp / "work/planted"]
    assert "planted" not in runner.path_file.read_text()

    kept = b"".join(runner.artifact.values()).decode()
    assert "ANTHROPIC_API_KEY=sk-ant-pst_" in kept and '"path":"/v1/files"' in kept
    assert not any(text in kept + runner.log for text in (SECRET, JOB_TOKEN, "PRIVATE KEY"))
    assert {path.split("/")[0] for path in runner.artifact} == {
        "review.txt", "messages.txt", "audit", "seals", "audit.pub"}
    assert "/v1/files" in box.host(box.postern, "audit", "--state", runner.temp / "results").stdout


@as_user
def test_what_the_agent_writes_is_cut_short(runner, box):
    talker = "#!/bin/sh\nseq 300000; seq 300000 >&2\n"
    runner.offer_agent(box.write("~/talker/node_modules/.bin/claude", talker, 0o755).parents[1])
    runner.run()
    assert runner.failed == ["Run the agent"]
    assert len(runner.artifact["review.txt"]) == len(runner.artifact["messages.txt"]) == 1 << 20


@as_user
@pytest.mark.parametrize("checksum", ["", "nonsense", "0" * 64])
def test_a_package_without_its_checksum_is_not_installed(runner, box, checksum):
    runner.context["vars.POSTERN_DEB_SHA256"] = checksum
    runner.run()
    assert runner.failed[0] == "Install Postern" and not (box.home / "sudo.log").exists()
