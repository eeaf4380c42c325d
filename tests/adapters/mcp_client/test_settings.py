import json

import msgspec
import pytest

from callboard import Agent, InvalidInput, McpServer, load_config, load_mcp_servers
from callboard.config.document import read_document
from callboard.config.trust import powers
from callboard.domain.mcp_secrets import check_storable, filled_in

GIT = {"command": "uvx", "args": ["mcp-server-git"]}
SECRET = "abcd1234efgh"


def loaded(tmp_path, text, name="mcp.json"):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_mcp_servers(file)


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"git": GIT}, "globalShortcut": "", "preferences": {"a": 1}},
        {"mcpServers": {"git": GIT | {"type": "stdio", "env": {}}}},
        {"servers": {"git": GIT}, "inputs": []},
        {"editor.tabSize": 2, "mcp": {"servers": {"git": GIT}}},
        {"mcpServers": {"git": GIT | {"autoApprove": []}, "off": GIT | {"disabled": True}}},
        {"git": GIT},
    ],
)
def test_each_programs_form_gives_the_same_servers(tmp_path, document):
    expected = {"git": McpServer(**GIT)}
    assert loaded(tmp_path, json.dumps(document)) == expected
    assert Agent(name="a", model="openai:x", mcp_servers=document).mcp_servers == expected


def test_a_file_is_read_as_an_editor_saves_it(tmp_path):
    text = """\ufeff{ // mine\r\n "servers": {
        "files": {"command": "npx", "args": ["${workspaceFolder}/docs", 8080,], "cwd": "tools",
                  "env": {"DEBUG": true, "UNSET": null}},
        "web": {"type": "Streamable-HTTP", "url": "https://example.com//mcp", /* token */
                "headers": {"Authorization": "Bearer ${input:web-token}"}},
    }}"""
    files, web = loaded(tmp_path, text, ".vscode/mcp.json").values()
    assert files.args == (f"{tmp_path}/docs", "8080")
    assert (files.cwd, files.env) == (f"{tmp_path}/tools", {"DEBUG": "true"})
    filled, secrets = filled_in(web, {"WEB_TOKEN": f"{SECRET}\n"})
    assert filled.headers == {"Authorization": f"Bearer {SECRET}"}
    assert SECRET in secrets


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"mcpServers": {"a": {"command": "x"}', "mcp.json: .*end of input"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', "Duplicate key"),
        ('{"a": {"command": "x", "arg": []}}', "'a': Unknown key 'arg'"),
        ('{"a": {"command": "x", "args": "-y z"}}', "args is wrong"),
        ('{"a": {"command": "x", "effects": {"*": ["deleting"]}}}', "'deleting'"),
        ('{"a": {"command": "x", "disabled": "false"}}', "without quotes"),
        ('{"a": {"type": "sse", "url": "https://example.com"}}', "not 'sse'"),
        ('{"a": {"command": "x", "url": "https://example.com"}}', "exactly one"),
        ('{"a": {"url": "example.com"}}', "starts with http"),
        ('{"command": "x"}', "given by name"),
        ("[]", "given by name"),
        ("[" * 5_000, "nested too deeply"),
        (" " * 2_000_000, "larger than"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, why):
    with pytest.raises(InvalidInput, match=why):
        loaded(tmp_path, text)


def test_callboard_toml_declares_servers_but_only_with_trust(tmp_path):
    (file := tmp_path / "callboard.toml").write_text(
        '[agents.a]\nmodel = "openai:x"\n[agents.a.mcp_servers.git]\ncommand = "uvx"\n'
    )
    assert load_config(file).options["agents"][0].mcp_servers == {"git": McpServer(command="uvx")}
    assert powers(read_document(file)) == ['agents.a.mcp_servers.git.command = "uvx"']


def with_secret(value):
    return [
        McpServer(command="x", env={"GITHUB_PERSONAL_ACCESS_TOKEN": value}),
        McpServer(command="x", env={"DATABASE": f"postgresql://me:{value}@db/x"}),
        McpServer(command="x", env={"HEADERS": f'{{"Authorization": "Bearer {value}", "V": "1"}}'}),
        McpServer(command="x", args=["--api-key", value]),
        McpServer(command="x", args=[f"--token={value}"]),
        McpServer(command="x", args=["-e", f"API_KEY={value}"]),
        McpServer(command="x", args=["--header", f"Authorization: Bearer {value}"]),
        McpServer(url=f"https://example.com/mcp?a=1&apiKey={value}&b=2"),
        McpServer(url="https://example.com", headers={"X-Api-Key": value}),
    ]


@pytest.mark.parametrize("place", range(len(with_secret(""))))
def test_a_secret_is_masked_wherever_it_stands_and_stored_only_as_a_reference(place):
    written, referring = with_secret(SECRET)[place], with_secret("${SOME_VALUE}")[place]
    assert SECRET in filled_in(written, {})[1]
    assert SECRET in filled_in(referring, {"SOME_VALUE": SECRET})[1]
    assert SECRET not in repr(written)
    check_storable({"s": referring})
    with pytest.raises(InvalidInput, match="never stored"):
        check_storable({"s": written})
    with pytest.raises(InvalidInput, match="never stored"):
        check_storable({"s": with_secret(f"${{SOME_VALUE:-{SECRET}}}")[place]})


def test_paths_and_addresses_are_no_secrets():
    env = {"GOOGLE_APPLICATION_CREDENTIALS": "/keys/service.json", "API": "${BASE}"}
    server = McpServer(command="x", args=["${HOME}/projects", "-e", "GITHUB_TOKEN"], env=env)
    check_storable({"s": server})
    values = {"HOME": "/home/somebody-else", "BASE": "https://api.example.com/v1"}
    assert filled_in(server, values)[1] == []
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(server), type=McpServer) == server
