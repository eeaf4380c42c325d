import pytest

from callboard.isolation.sandbox import view
from tests.isolation.support import sh, write

pytestmark = pytest.mark.anyio
NODE = ".nvm/versions/node/v20"


async def test_toolchains_that_are_not_in_use_are_absent(boxed):
    unused = [".nvm", ".nvm/versions/node/v18", ".pyenv", ".volta", ".asdf", ".rbenv"]
    unused += [".local/share/uv/tools/other", "conda/envs/other", "conda/pkgs/a"]
    used = [f"{NODE}/share", ".local/share/uv/tools/linked/lib", "conda/envs/mine/lib"]
    write(boxed.home, {f"{folder}/file": "" for folder in unused + used})
    write(boxed.home, dict.fromkeys([f"{NODE}/bin/node", "conda/conda-meta/history"], ""))
    write(boxed.home, {"conda/bin/conda": "", ".local/share/uv/tools/linked/bin/tool": ""})
    (boxed.home / ".local/bin").mkdir()
    (boxed.home / ".local/bin/tool").symlink_to("../share/uv/tools/linked/bin/tool")
    for folder in (NODE, ".local", "conda", "conda/envs/mine"):
        boxed.env["PATH"] += f":{boxed.home}/{folder}/bin"
    async with boxed.run() as place:
        seen = await sh(place, f"cd {boxed.home}; find . -name file")
    assert sorted(seen.split()) == sorted(f"./{folder}/file" for folder in used)


async def test_the_settings_of_toolchains_in_use_are_empty(boxed):
    settings = [f"{NODE}/etc/npmrc", f"{NODE}/lib/node_modules/npm/npmrc", "conda/.condarc"]
    settings += ["conda/conda-meta/a.json", "conda/condarc.d/a.yml", "venv/pip.conf"]
    settings += [".pyenv/versions/3.12/pip.conf", ".pyenv/.git/config", ".cargo/bin/.env"]
    settings += [".asdf/installs/nodejs/20/etc/npmrc", ".volta/tools/image/node/20/etc/npmrc"]
    programs = [f"{NODE}/bin/node", "conda/bin/conda", "venv/bin/python", ".pyenv/shims/python"]
    programs += [".asdf/shims/node", ".volta/bin/node", ".cargo/bin/rustup"]
    needed = [*programs, "venv/pyvenv.cfg", ".rustup/toolchains/stable/bin/rustc"]
    write(boxed.home, dict.fromkeys(settings + needed, "canary"))
    boxed.env["PATH"] += "".join(f":{(boxed.home / program).parent}" for program in programs)
    look = f"cd {boxed.home}; grep -rl canary"
    async with boxed.run() as place:
        assert sorted((await sh(place, look)).split()) == sorted(needed)
    async with boxed.run(settings={"mounts": (f"{boxed.home}/venv/pip.conf",)}) as place:
        assert set((await sh(place, look)).split()) == {*needed, "venv/pip.conf"}


@pytest.mark.parametrize(
    ("user", "more", "shown"),
    [("", "", True), ("canary@", "", False), ("", "[credential]\n\thelper = canary\n", False)],
)
async def test_only_a_plain_public_clone_keeps_its_git_settings(boxed, user, more, shown):
    config = f'[remote "origin"]\n\turl = https://{user}github.com/pyenv/pyenv.git\n{more}'
    write(boxed.home, {".pyenv/.git/config": config, ".pyenv/shims/python": ""})
    boxed.env["PATH"] += f":{boxed.home}/.pyenv/shims"
    async with boxed.run() as place:
        seen = await sh(place, f"cat {boxed.home}/.pyenv/.git/config")
    assert seen.split() == (config.split() if shown else [])


async def test_the_systems_settings_keep_their_addresses(boxed, tmp_path, monkeypatch):
    kept = {
        "pip.conf": "[global]\r\nindex-url = https://{me:canary@}index.example/simple\r\n",
        "npmrc": "registry=https://npm.example/\n{//npm.example/:_authToken=canary}\n",
        "conda/.condarc": "channels:\n  - https://conda.example/{t/canary-123/}main\n",
        "maven/settings.xml": "<server><password>{canary}</password></server>\n",
        "apt/auth.conf.d/a": "{machine apt.example login me password canary}",
        "uv/uv.toml": 'index-url = "https://index.example/simple"\n',
    }
    etc = tmp_path / "etc"
    write(etc, {name: text.replace("{", "").replace("}", "") for name, text in kept.items()})
    monkeypatch.setattr(view, "SYSTEM_PLACES", (str(etc),))
    async with boxed.run(settings={"mounts": (str(etc),)}) as place:
        for name, text in kept.items():
            expected = text.partition("{")[0] + text.partition("}")[2]
            assert (await sh(place, f"cat {etc}/{name}")).split() == expected.split()
