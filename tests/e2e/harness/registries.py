"""Package registries as scripts for an Origin. Each holds version 1.0.0 of one package, `greet`."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from .origin import reply

GREETING = "hello from the registry"


def guarded(script, authorization, api_key=None):
    """Lets through to `script` only requests with exactly this Authorization, or X-Api-Key."""

    def guard(request, stream):
        has_key = api_key and request.header("X-Api-Key") == api_key
        if has_key or request.header("Authorization") == authorization:
            return script(request, stream)
        challenge = {"WWW-Authenticate": 'Basic realm="test"'}
        stream.send(reply("wrong key", challenge, "401 Unauthorized"))

    return guard


def site(pages):
    """Serves the replies in `pages` by path."""
    missing = reply("{}", status="404 Not Found")
    return lambda request, stream: stream.send(pages.get(request.target.split("?")[0], missing))


def json_reply(document):
    return reply(json.dumps(document), {"Content-Type": "application/json"})


def _tarball(directory, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{directory}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def npm_registry(url, **scripts):
    manifest = {"name": "greet", "version": "1.0.0", "scripts": scripts}
    package = _tarball("package", {"package.json": json.dumps(manifest),
                                   "index.js": f"module.exports = {GREETING!r};"})
    path = "/greet/-/greet-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    release = {**manifest, "dist": {"tarball": url + path, "integrity": f"sha512-{digest}"}}
    listing = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    return site({"/greet": json_reply(listing), path: reply(package)})


def python_index():
    """Its index is at /simple."""
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", f"GREETING = {GREETING!r}")
        for name, text in {"METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0.0\n",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                           "RECORD": ""}.items():
            archive.writestr(f"greet-1.0.0.dist-info/{name}", text)
    path = "/files/greet-1.0.0-py3-none-any.whl"
    link = f'<a href="{path}#sha256={hashlib.sha256(wheel.getvalue()).hexdigest()}">greet</a>'
    return site({"/simple/greet/": reply(f"<!DOCTYPE html>{link}", {"Content-Type": "text/html"}),
                 path: reply(wheel.getvalue())})


def cargo_registry(url, needs_token=True):
    """A sparse registry, whose crates are at `url`."""
    crate = _tarball("greet-1.0.0", {
        "Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": f'pub const GREETING: &str = "{GREETING}";'})
    release = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False,
               "cksum": hashlib.sha256(crate).hexdigest()}
    config = {"dl": f"{url}/crates", "api": url, "auth-required": needs_token}
    return site({"/config.json": json_reply(config),
                 "/gr/ee/greet": json_reply(release),
                 "/crates/greet/1.0.0/download": reply(crate)})


def _zip(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def go_proxy(root=""):
    """The module is example.test/greet."""
    module, manifest = "example.test/greet", "module example.test/greet\n"
    source = _zip({f"{module}@v1.0.0/go.mod": manifest,
                   f"{module}@v1.0.0/greet.go": f'package greet\nconst Greeting = "{GREETING}"\n'})
    base = f"{root}/{module}/@v"
    return site({f"{base}/list": reply("v1.0.0\n"), f"{base}/v1.0.0.mod": reply(manifest),
                 f"{base}/v1.0.0.info": json_reply({"Version": "v1.0.0"}),
                 f"{base}/v1.0.0.zip": reply(source)})


def maven_repository(root):
    """It holds a parent POM, test:greet, since Maven fetches one with no plug-in."""
    pom = ("<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
           "<artifactId>greet</artifactId><version>1.0.0</version><packaging>pom</packaging>"
           f"<properties><greeting>{GREETING}</greeting></properties></project>")
    path = f"{root}/test/greet/1.0.0/greet-1.0.0.pom"
    return site({path: reply(pom), f"{path}.sha1": reply(hashlib.sha1(pom.encode()).hexdigest())})
