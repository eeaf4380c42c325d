from pathlib import Path

from callboard.adapters.catalog import examine, table


def test_the_manual_s_table_is_what_the_adapters_declare():
    header, *rows = (f"| {' | '.join(row)} |" for row in table())
    generated = "\n".join([header, "|---" * len(table()[0]) + "|", *rows])
    page = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()
    assert f"\n\n{generated}\n\n" in page, f"docs/adapters.md needs this table:\n{generated}"


def test_the_doctor_says_where_a_program_is_or_what_to_install(tmp_path):
    (tmp_path / "claude").touch(0o755)
    claude, opencode, _ = examine({"PATH": str(tmp_path)})
    assert claude.detail == str(tmp_path / "claude")
    assert opencode.ok and "npm install --global opencode-ai" in opencode.detail
