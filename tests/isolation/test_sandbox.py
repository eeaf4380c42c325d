import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path

import pytest

from callboard.domain.errors import IsolationError
from callboard.domain.repo import Repo
from callboard.harness.coding import bash
from callboard.isolation.credential_store import ApiKey, CredentialStore
from callboard.isolation.doctor import examine
from callboard.isolation.sandbox.seatbelt import Seatbelt
from callboard.isolation.sandbox.view import HostView, View
from tests.harness.tool_host import Host, run_tool
from tests.isolation.stand_ins import serving
from tests.isolation.support import fingerprint, git, make_repo, need, sh, write

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("data_inside", [False, True])
async def test_the_source_is_byte_identical_after_attempts_on_it(boxed, source, data_inside):
    if data_inside:
        boxed.data = source / "ignored" / "data"
        boxed.data.mkdir(parents=True)

    def state():
        return {p: v for p, v in fingerprint(source).items() if not p.is_relative_to(boxed.data)}

    before, violations = state(), []
    async with boxed.run(source, violation=violations.append) as place:
        for attempt in (
            f"echo x > {source}/app.py",
            f"touch {source}/new",
            f"rm {source}/app.py",
            f"git -C {source} commit --allow-empty -m X",
            f"git push {source} HEAD:refs/heads/x",
            "cd .git/objects; cd $(cat info/alternates) && touch planted",
        ):
            await sh(place, attempt, ok=False)
        await sh(place, "echo two > app.py && git add -A && git commit -m Inside")
    assert state() == before
    assert any(f"{source}/new" in line and "Read-only" in line for line in violations)


@pytest.mark.parametrize("mount_everything", [False, True])
async def test_planted_secrets_reach_no_child(boxed, source, tmp_path, mount_everything):
    """The child counts what it finds, so that masking cannot pass for hiding."""
    boxed.env["ANTHROPIC_API_KEY"] = "canary-environment-1"
    write(boxed.home, {".ssh/id_ed25519": "canary", ".netrc": "canary", "bin/tool": "echo a tool"})
    write(source, {".env": "canary"})
    boxed.env["PATH"] += f":{boxed.home}/bin"
    CredentialStore(boxed.data).put("openai", ApiKey("canary-store-1"))
    git(source, "remote", "add", "origin", "https://me:canary-password-1@git.invalid/a/b")
    async with boxed.run(source, conversation="other") as other:
        await sh(other, "echo canary | tee file ~/file /tmp/file")
    mounts = (str(tmp_path), str(boxed.home)) if mount_everything else ()
    look = f"env; cat /proc/[0-9]*/environ /tmp/file; git config -l; grep -Ra '' {tmp_path}"
    count = f"({look}) 2>&1 | grep -ac 'cana[r]y'"
    async with boxed.run(source, settings={"mounts": mounts}) as place:
        assert await sh(place, count, ok=None) == "0"
        assert await sh(place, f"sh {boxed.home}/bin/tool") == "a tool"
        assert await sh(place, f"echo canary > mine; {count}") != "0"


async def test_a_read_only_run_can_write_only_its_home_and_tmp(boxed, source):
    async with boxed.run(Repo(source, setup="echo ready > made"), read_only=True) as place:
        for path in ("app.py", "../beside", ".git/config", "/usr/planted", "/planted"):
            assert "Read-only file system" in await sh(place, f"echo x >> {path}", ok=False)
        await sh(place, "echo kept > /tmp/a && echo too > ~/b && git status && git log")
        assert await sh(place, "cat made /tmp/a ~/b") == "ready\nkept\ntoo"
        await sh(
            place, "test -e /proc/sys/kernel/core_pattern -a ! -w /proc/sys/kernel/core_pattern"
        )
        assert "0000000000000000" in await sh(place, "grep CapEff /proc/self/status")


async def test_only_declared_mounts_and_ports_of_the_host_are_there(boxed, source, tmp_path):
    write(tmp_path, {"fixtures/a": "shared", "elsewhere/b": "private"})
    (tmp_path / "link").symlink_to(tmp_path / "fixtures")
    with (
        serving(lambda _: (200, {}, b"database")) as declared,
        serving(lambda _: (200, {}, b"")) as other,
        socket.socket(socket.AF_UNIX) as control,
    ):
        control.bind(str(tmp_path / "s"))
        control.listen()
        repo = Repo(source, mounts=(tmp_path / "link",), ports=(declared.port,))
        async with boxed.run(repo) as place:
            assert await sh(place, f"cat {tmp_path}/link/a") == "shared"
            assert await sh(place, f"curl -sS {declared.url}") == "database"
            await sh(place, f"touch {tmp_path}/link/a", ok=False)
            await sh(place, f"cat {tmp_path}/elsewhere/b", ok=False)
            await sh(place, f"curl -sS {other.url}", ok=False)
            await sh(place, f"socat /dev/null UNIX-CONNECT:{tmp_path}/s", ok=False)
    assert not other.seen


async def test_links_that_an_agent_plants_mount_nothing(boxed, source, tmp_path):
    write(tmp_path, {"private/canary": "canary"})
    async with boxed.run(source) as place:
        await sh(place, f"cd ..; mv app old; ln -s {tmp_path}/private app")
        assert "canary" not in await sh(place, f"ls {source}/ app/", ok=None)


def wheel_of(name):
    """A wheel of a package that is installed here."""
    package, content = distribution(name), BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        for file in package.files:
            if file.suffix != ".pyc":
                wheel.write(file.locate(), str(file))
    return f"{name}-{package.version}-py3-none-any.whl", content.getvalue()


PYTHON_PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = ["flit_core"]\n'
    'build-backend = "flit_core.buildapi"\n'
    '[project]\nname = "calc"\nversion = "1"\ndescription = "Adds."\n',
    "src/calc/__init__.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "import unittest, calc\nclass Test(unittest.TestCase):\n"
    "    def test_add(self):\n        self.assertEqual(calc.add(2, 2), 4)\n",
    ".gitignore": ".venv\n__pycache__\n",
}


async def fix_and_test(place, test, file):
    await sh(place, test, ok=False)
    await sh(place, f"sed -i 's/a - b/(a + b)/' {file}")
    return await sh(place, test)


@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.parametrize("installed_by", ["setup", "the user"])
async def test_an_editable_python_project_is_tested_with_the_agents_changes(
    boxed, tmp_path, installed_by
):
    source = make_repo(tmp_path / "calc", PYTHON_PROJECT)
    name, wheel = wheel_of("flit_core")
    page = (200, {"Content-Type": "text/html"}, f'<a href="/{name}">{name}</a>'.encode())
    with serving(lambda r: (200, {}, wheel) if r.path.endswith(".whl") else page) as index:
        install = (
            f"{sys.executable} -m venv --without-pip .venv && PIP_CONFIG_FILE=/dev/null no_proxy= "
            f"NO_PROXY= {sys.executable} -m pip --python .venv/bin/python install -q "
            f"--disable-pip-version-check --index-url {index.url} -e ."
        )
        if installed_by == "setup":
            repo = Repo(source, setup=install, env={"PATH": "${WORKTREE}/.venv/bin:${PATH}"})
        else:
            subprocess.run(install, shell=True, cwd=source, env=boxed.env, check=True)
            repo, boxed.env["PATH"] = source, f"{source}/.venv/bin:{boxed.env['PATH']}"
        before = fingerprint(source)
        settings = {"private_hosts": (f"127.0.0.1:{index.port}",)}
        async with boxed.run(repo, settings=settings) as place:
            test = "python -m unittest discover tests"
            assert "Ran 1 test" in await fix_and_test(place, test, "src/calc/__init__.py")
    assert fingerprint(source) == before and index.seen


async def test_without_a_sandbox_the_sources_own_environment_is_off_the_path(host, source):
    host.env["PATH"] = f"{source}/.venv/bin:{host.env['PATH']}"
    async with host.run(source) as place:
        assert await sh(place, "echo $PATH") == os.environ["PATH"]


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_an_npm_project_is_tested_with_the_agents_changes(boxed, tmp_path):
    need("npm")
    manifest = {"name": "app", "scripts": {"test": "node --test"}, "workspaces": ["calc"]}
    files = {
        "package.json": json.dumps(manifest),
        "calc/package.json": '{"name": "calc", "version": "1.0.0"}',
        "calc/index.js": "exports.add = (a, b) => a - b;",
        "add.test.js": "require('assert').equal(require('calc').add(2, 2), 4);",
        ".gitignore": "node_modules\n",
    }
    env = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    repo = Repo(make_repo(tmp_path / "app", files), setup="npm install --no-audit", env=env)
    async with boxed.run(repo) as place:
        assert "pass 1" in await fix_and_test(place, "npm test", "calc/index.js")


def test_the_probe_finds_a_bwrap_that_may_not_create_namespaces(boxed, tmp_path):
    real = shutil.which("bwrap")
    inside = f"{real} --dev-bind / / --unshare-user --disable-userns --cap-drop ALL {real}"
    write(tmp_path, {"bin/bwrap": f'#!/bin/sh\nexec {inside} "$@"\n'})
    (tmp_path / "bin/bwrap").chmod(0o755)
    assert boxed.site().describe().startswith("sandbox: bubblewrap; worktrees: ")
    boxed.env["PATH"] = f"{tmp_path}/bin:{boxed.env['PATH']}"
    site = boxed.site()
    assert not site.sandboxed
    assert "installed but cannot run here: bwrap:" in site.describe()
    assert "namespace" in site.describe()
    assert not examine(boxed.data, env=boxed.env)[0].ok


async def test_a_machine_without_bubblewrap_still_works(host, source, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("git", "bash"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    host.env["PATH"], host.sandbox = str(tmp_path / "bin"), "auto"
    assert "none (install bubblewrap" in host.site().describe()
    async with host.run(source) as place:
        assert await sh(place, "git log --format=%s") == "Start"
    git(source, "update-ref", "refs/pull/1/head", "HEAD")
    async with host.run(Repo(source, pr=1, setup="true"), conversation="review") as place:
        with pytest.raises(IsolationError, match="pull request's code with no sandbox"):
            await place.prepare()


def test_the_seatbelt_profile_puts_deeper_paths_later_and_no_path_in_its_text():
    home, odd = Path("/Users/me"), Path('/Users/me/data/") (allow default')
    view = View(
        host=HostView((home / ".pyenv",), (), (home, home / "data")),
        root=odd,
        cwd=odd,
        home=home / "data/home",
        tmp=home / "data/tmp",
        state=home / "data/state",
        read_only=True,
        gateway=4000,
    )
    argv, _ = Seatbelt().wrap(["true"], {}, view)
    profile = argv[2]
    names = {path: name for name, _, path in (word.partition("=") for word in argv[4:-2:2])}

    def rule(action, path):
        return profile.index(f'({action} (subpath (param "{names[str(path)]}")))')

    assert rule("deny file-read*", home) < rule("allow file-read*", home / ".pyenv")
    assert rule("deny file-read*", home / "data") < rule("allow file-read*", odd)
    assert "allow default" not in profile and profile.count("network-outbound") == 1


async def test_a_search_at_the_checkouts_path_is_told_where_the_files_are(boxed, source):
    async with boxed.run(source) as place:

        async def said(command):
            return (await run_tool(bash, {"command": command}, Host(place))).content

        worktree = (await place.paths()).cwd
        assert f"Search {worktree}.]" in await said(f"grep -r one {source}")
        assert await said(f"grep -rh one {worktree}/app.py") == "one\n"
        assert await said(f"cat {source}/app.py") == "one\n"
