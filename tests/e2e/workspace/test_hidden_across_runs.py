"""P7: nothing that an agent changes uncovers a hidden file for a later run."""

import pytest

from harness import TIMEOUT
from sampling import as_user_only

PRIVATE = "made-up-private-value"
pytestmark = as_user_only


def host(box, script):
    return box.host("sh", "-ec", script).stdout


@pytest.mark.parametrize("mode", ["write", "copy"])
def test_p7_a_file_stays_hidden_without_its_link_until_it_is_shown(box, mode):
    for name in "first", "second", "third":
        box.write(f"conf/{name}", f"KEY={PRIVATE}\n")
    host(box, """ln -s conf/first .env; ln -s conf current; ln -s current/second .env.two
        mkdir closed; ln -s ../conf/third closed/.env""")
    box.sh("rm current; rm .env; chmod 0 closed", flags=["--workspace", mode])
    if mode == "copy":
        host(box, f"{box.postern} workspace apply")
    host(box, "cp conf/first saved; mv saved conf/first")
    done = box.sh("cat conf/*")
    host(box, "chmod 700 closed")
    assert done.stdout == "KEY=postern-hidden\n" * 3
    assert "conf/second (as in an earlier run; --show ends that)" in done.stderr
    for flags in ["--show", "conf/second"], []:
        assert box.sh("cat conf/*", flags=flags).stdout.count(PRIVATE) == 1


def test_p7_a_login_file_made_during_a_run_stays_hidden_in_a_renamed_directory(box):
    (box.workspace / ".aws").mkdir()
    run = box.start("sh", "-ec", """echo started; read line
        until grep -q .aws/credentials /proc/self/mountinfo; do sleep 0.02; done; mv .aws plain""")
    assert run.stdout.readline() == "started\n"
    box.write(".aws/credentials", PRIVATE)
    run.communicate("\n", timeout=TIMEOUT)
    box.write("other/credentials", "public")
    assert box.sh("cat plain/credentials other/credentials").stdout == "public"


def test_p7_show_cannot_be_turned_to_another_file(box):
    for name in ".env", "real/.env", "conf/prod":
        box.write(name, f"KEY={PRIVATE}\n")
    for name in ".env.a", ".env.b", "test/.env", "demo/.env", "conf/dev":
        box.write(name, "KEY=public\n")
    host(box, "ln -s conf/dev .env.dev; ln -s conf/prod .env.prod")
    shown = [".env.a", ".env.b", "test/.env", "demo/.env", ".env.dev"]
    flags = [word for name in shown for word in ("--show", name)]
    done = box.sh(f"""cat {' '.join(shown)}; ln -sf .env .env.a; rm .env.prod
        ln -sf conf/prod .env.b; rm -r test demo; ln -s . test; ! mv real demo""", flags=flags)
    assert done.stdout == "KEY=public\n" * 5
    done = box.sh("cat .env conf/prod */.env", flags=flags)
    assert PRIVATE not in done.stdout and "give its own path to --show" in done.stderr


def test_p7_an_included_config_stays_hidden_behind_a_closed_git_directory(box):
    box.write("settings", f"[x]\ny = public\n[http]\nextraHeader = Authorization: {PRIVATE}\n")
    host(box, "git init -q; git config include.path ../settings")
    for script in "cat settings", "cat settings; chmod 0 .git":
        shown = box.sh(script).stdout
        assert "public" in shown and PRIVATE not in shown
    shown = box.sh("cat settings").stdout
    host(box, "chmod 700 .git")
    assert shown == ""
