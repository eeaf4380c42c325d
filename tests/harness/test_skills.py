import pytest

from callboard.domain.errors import InvalidInput
from callboard.domain.skill import Skill
from callboard.harness.skills import MAX_FILE_BYTES, load_skills, read_skill_file

CLEAN = "---\nname: notes\ndescription: Write release notes.\n---\n\n# Steps\n\n---\nBe brief.\n"


def write(folder, content=CLEAN, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_a_file_its_folder_and_the_folder_above_give_the_same_skill_once(tmp_path):
    file = write(tmp_path / "notes")
    expected = [Skill("notes", "Write release notes.", "# Steps\n\n---\nBe brief.", str(file))], []
    for paths in ([file], [file.parent], [str(tmp_path)], [file, tmp_path]):
        assert load_skills(paths) == expected


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("---\n", "--- \n", 2),
        CLEAN.replace("name: notes", "Name: Notes"),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}"),
        CLEAN.replace("name: notes\n", "metadata: {a: [1]}\n"),
        CLEAN.replace("Write release", ">\n  Write\n  release"),
    ],
)
def test_a_file_as_people_save_it_loads_like_a_clean_one(tmp_path, content):
    write(tmp_path / "notes", name="skill.md")
    clean = load_skills([tmp_path])
    write(tmp_path / "notes", content, name="skill.md")
    assert load_skills([tmp_path]) == clean
    assert len(clean[0]) == 1


def test_a_description_may_hold_a_colon(tmp_path):
    write(tmp_path, CLEAN.replace("Write release", "Use when: asked\n  for: release"))
    [skill], _ = load_skills([tmp_path])
    assert skill.description == "Use when: asked for: release notes."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# Only a body", "front matter"),
        ("---\nname: x\n---\n", "no `description`"),
        ("---\nname: ../x\ndescription: y\n---\n", "its name"),
        ("---\ndescription: [a]\n---\n", "must be text"),
        ('---\nname: x\ndescription: "a" b\n---\n', "line 3"),
        ("---\n- a\n---\n", "`name:`"),
        ("---\na: " + "[" * 600 + "\n---\n", "nested"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "x" * MAX_FILE_BYTES, "larger"),
        (CLEAN, "already has the name"),
    ],
    ids=range(10),
)
def test_a_skill_that_does_not_load_is_reported_and_spares_the_others(tmp_path, content, cause):
    write(tmp_path / "notes")
    write(tmp_path / "odd", content)
    [skill], [problem] = load_skills([tmp_path])
    assert skill.name == "notes"
    assert "'odd'" in problem
    assert cause in problem


def test_a_folder_without_a_skill_is_reported_and_a_missing_path_is_an_error(tmp_path):
    write(tmp_path / "typo", name="SKILLS.md")
    (tmp_path / "link").symlink_to("gone")
    _, [link, typo] = load_skills([tmp_path])
    assert "'link'" in link
    assert "no SKILL.md" in typo
    with pytest.raises(InvalidInput, match="nowhere"):
        load_skills([tmp_path / "nowhere"])


def test_only_the_files_of_the_skill_can_be_read(tmp_path):
    folder = write(tmp_path / "notes").parent
    write(folder / "references", "Tone.", "style.md")
    write(folder, "KEY=1", ".env")
    outside = write(tmp_path, "private", "other.txt")
    (folder / "link").symlink_to(outside)
    [skill], _ = load_skills([folder])
    assert read_skill_file(skill, "./references/style.md") == "Tone."
    for path in ("../other.txt", str(outside), "link", ".env", "references", "none", "a\0b"):
        with pytest.raises(InvalidInput, match="of the skill 'notes'"):
            read_skill_file(skill, path)
