import pytest

from callboard import InvalidInput, Runtime, load_config
from callboard.config.document import read_document
from callboard.config.trust import distrust, is_trusted, powers, trust

FILE = """\
model = "openai:local"
recall = false

[agents.reader]
tools = ["read", "textwrap:dedent"]
skills = ["skills"]
monthly_budget_cents = 500
settings.temperature = 0

[repos.app]
path = "../app"

[[rules]]
decision = "deny"
command = "make deploy"

[limits]
model_retries = 2

[isolation]
mounts = ["tools"]
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "project/callboard.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def test_paths_are_relative_to_the_file_however_it_was_saved(write, tmp_path):
    config = load_config(write("\ufeff" + FILE.replace("\n", "\r\n")))
    assert config == load_config(write(FILE))
    assert config.options["agents"][0].skills == (str(tmp_path / "project/skills"),)
    assert config.options["isolation"].mounts == (str(tmp_path / "project/tools"),)
    assert [(repo.name, repo.path) for repo in config.repos] == [("app", str(tmp_path / "app"))]


@pytest.mark.anyio
async def test_its_options_open_a_runtime(write, tmp_path):
    path = write(FILE.replace(', "textwrap:dedent"', "").replace('["tools"]', "[]"))
    (path.parent / "skills").mkdir()
    async with Runtime.open(tmp_path / "data", **load_config(path).options) as runtime:
        chat = await runtime.conversation("c", agent="reader")
        assert (await chat.explain("make deploy")).decision == "deny"
        assert (await runtime.budget("reader")).cap_cents == 500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle = 1", "Unknown key `modle`, at the top level"),
        ("[agents.a]\n[agents.b]\nsettings.heat = 1", "Unknown key `heat`, in agents.b.settings"),
        ("[[rules]]\neffect = 'gitPush'", "Missing key `decision`, in rules (entry 1)"),
        ("[agents.a]\nmax_subagents = 99", "from 0 to 16, not 99, in agents.a"),
        ("[agents]\nmodel = 'x'", "belongs in a table [agents.NAME]"),
        ("[agents.a]\nname = 'b'", "another `name`"),
        ("[agents.a]", "in agents.a: It has no `model`"),
        ("model = 'openai:x'\n[agents.a]\ntools = ['bsh']", "no tool 'bsh'"),
        ("model = 'openai:x'\n[agents.a]\ntools = ['os:sep']", "not a function"),
        ("\nmodel =\xa0'x'", r"""line 2, column 8): "model =\xa0'x'"""),
        ("agents.a.rules = [{decision = 'DENY'}]", "'DENY' is not one of allow, prompt, deny"),
        ("model = 'x'".encode("utf-16"), "Save it as UTF-8"),
        pytest.param("a = " + "[" * 100_000, "callboard.toml", id="deep"),
        pytest.param("#" * 2_000_000, "larger than", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_place(write, text, message):
    with pytest.raises(InvalidInput) as raised:
        load_config(write(text))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "agents.a.tools = ['read', 'mine:tool']",
        "agents.a.output = 'mine:Type'",
        "agents.a.skills = ['link']",
        "agents.a.price = {input = 0, output = 0}",
        "agents.a.memory_scope = 'workspace'",
        "agents.a.rules = [{decision = 'prompt', effect = 'gitPush'}]",
        "rules = [{decision = 'allow', effect = 'gitPush'}]",
        "agents.a.mcp_servers.s.command = 'sh'",
        "repos = [{path = '..'}]",
        "repos = [{path = 'bare'}]",
        "repos.a = {path = '.', setup = 'make'}",
        "repos.a = {path = '.', copy = ['.env']}",
        "repos.a = {path = '.', mounts = ['/etc']}",
        "isolation.sandbox = 'off'",
        "isolation.pass_env = ['SECRET']",
        "recall = 'some/model'",
    ],
)
def test_what_reaches_beyond_the_checkout_needs_trust(write, tmp_path, text):
    path = write(text)
    (path.parent / "link").symlink_to(tmp_path)
    (path.parent / ".git").mkdir()
    assert powers(read_document(path))
    assert not powers(read_document(write("repos.a.path = '.'")))


def test_trust_outlasts_harmless_edits_but_no_other(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    assert is_trusted(read_document(write("[agents.a]\npersona = 'Terse'\nskills = ['s']")))
    document = read_document(write(FILE))
    assert not is_trusted(document)
    trust(document)
    assert is_trusted(read_document(write(FILE.replace("500", "900"))))
    assert not is_trusted(read_document(write(FILE.replace('"deny"', '"allow"'))))
    distrust(document.path)
    assert not is_trusted(document)
