"""Browsers inside `postern run` trust the gateway. They reach only the test's own server."""

import os
import shutil

import pytest

from harness import API, reply

PAGE = reply("<title>t</title><p id=text>allowed page</p><img src=/seen>",
             headers={"Content-Type": "text/html"})
ALLOWED, REFUSED = f"https://{API}/", "https://refused.example.test/"
FLAGS = ["--allow", API, "--quiet"]
# No variable names the CA.
CLEAN = ["sh", "-c", 'exec env -i HOME="$HOME" PATH="$PATH" HTTPS_PROXY=$HTTPS_PROXY "$@"', "sh"]
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]
PLAYWRIGHT = """
    import {chromium} from "playwright-core";
    const [executablePath, ...urls] = process.argv.slice(2);
    const browser = await chromium.launch({executablePath});
    const page = await browser.newPage();
    for (const url of urls) {
        const status = await page.goto(url).then(response => response.status(), () => "failed");
        console.log(status, status == 200 ? await page.textContent("#text") : "");
    }
    await browser.close();
"""


def find(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


@pytest.fixture(autouse=True)
def page(origin):
    origin.answer(PAGE)


def test_chromium_loads_an_allowed_page_and_no_other(flag_run):
    def load(url):
        # Its own sandbox cannot start inside Postern's.
        return flag_run.run(FLAGS, *CLEAN, find("chromium"), "--headless", "--no-sandbox", *QUIET,
                            "--dump-dom", url, status=None).stdout

    assert "allowed page" in load(ALLOWED)
    assert "allowed page" not in load(REFUSED)


def test_playwright_loads_an_allowed_page_and_no_other(box, flag_run, use, installed):
    use("node.conda/bin")
    packages = installed / "playwright.npm/node_modules"
    (box.workspace / "node_modules").symlink_to(packages)
    box.write("browse.mjs", PLAYWRIGHT)
    done = flag_run.run([*FLAGS, "--read", packages], *CLEAN, "node", "browse.mjs",
                        find("chromium"), ALLOWED, REFUSED)
    allowed, refused = done.stdout.splitlines()
    assert allowed == "200 allowed page" and refused.strip() in ("403", "failed")
    assert box.gateway.records(verdict="deny", host="refused.example.test")


@pytest.mark.nightly
def test_firefox_loads_an_allowed_page(box, flag_run, origin):
    flag_run.run(FLAGS, *CLEAN, find("firefox-esr", "firefox"), "--headless", "--screenshot",
                 os.path.join(box.workspace, "page.png"), ALLOWED)
    assert "/seen" in [request.target for request in origin.requests]
