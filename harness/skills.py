"""Loading skills from disk. A skill loads, or is reported with its cause; none is passed over."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from callboard.domain.errors import InvalidInput
from callboard.domain.skill import Skill
from callboard.domain.text import scrub

MAX_FILE_BYTES: Final = 1_000_000
MAX_FRONT_MATTER_CHARS: Final = 32_000
MAX_NAME_CHARS: Final = 64

_FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*(\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PLAIN_FIELD: Final = re.compile(r"^([\w-]+:)[ \t]+(?=[^\s\"'|>])", re.MULTILINE)


def load_skills(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Skill], list[str]]:
    """The skills, and a sentence for each that did not load. Of two namesakes the first wins.

    Each path is a SKILL.md, a skill's folder, or a folder of such folders.
    """
    skills: dict[str, Skill] = {}
    problems: list[str] = []
    for place in (place for path in paths for place in _places(path)):
        try:
            skill = _load(place)
            first = skills.setdefault(skill.name, skill)
            if not os.path.samefile(first.path, skill.path):
                raise InvalidInput(f"{first.path!r} already has the name {skill.name!r}")
        except (InvalidInput, OSError) as error:
            name = place.parent.name if _is_skill_file(place) else place.name
            problems.append(f"The skill {name!r} at {str(place)!r} did not load: {error}.")
    return list(skills.values()), problems


def read_skill_file(skill: Skill, relative_path: str) -> str:
    """The text of a file that the skill bundles. No path or symlink leads out of its folder."""
    try:
        folder = Path(skill.path).parent.resolve()
        path = Path(os.path.realpath(folder / relative_path))
        if not path.is_relative_to(folder):
            raise InvalidInput("it is outside the skill's folder")
        # A skill is often the root of a checkout, with `.git` and `.env` beside SKILL.md.
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            raise InvalidInput("hidden files are not part of a skill")
        return _read(path)
    except (ValueError, OSError) as error:
        raise InvalidInput(
            f"Cannot read {relative_path!r:.200} of the skill {skill.name!r}: {error!s:.200}."
        ) from error


def _is_skill_file(path: Path) -> bool:
    return path.name.lower() == "skill.md"


def _places(given: str | os.PathLike[str]) -> list[Path]:
    """Each file or folder that ought to be one skill."""
    path = Path(os.path.abspath(os.path.expanduser(given)))
    try:
        entries = [] if path.is_file() else sorted(path.iterdir())
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot load skills from {str(path)!r}: {error}.") from error
    if any(map(_is_skill_file, entries)):
        return [path]
    visible = [entry for entry in entries if not entry.name.startswith(".")]
    # A broken link is kept, so that it is reported.
    return [e for e in visible if os.path.isdir(e) or not os.path.exists(e)] or [path]


def _load(place: Path) -> Skill:
    path = place if place.is_file() else min(filter(_is_skill_file, place.iterdir()), default=None)
    if path is None:
        raise InvalidInput("the folder has no SKILL.md")
    text = _read(path)
    if (front := _FRONT_MATTER.match(text)) is None:
        raise InvalidInput("it must start with YAML front matter between two `---` lines")
    fields = _fields(front[1].replace("\N{NO-BREAK SPACE}", " "))
    name = "-".join((_text(fields, "name") or path.parent.name).lower().split())
    if len(name) > MAX_NAME_CHARS or not re.fullmatch(r"\w[\w.:-]*", name):
        raise InvalidInput(
            f"its name {name!r:.80} must be up to {MAX_NAME_CHARS} letters, digits and hyphens"
        )
    if not (description := _text(fields, "description")):
        raise InvalidInput("its front matter has no `description`")
    return Skill(name, description, text[front.end() :].lstrip("\n").rstrip(), str(path))


def _read(path: Path) -> str:
    if not path.is_file():
        raise InvalidInput("there is no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInput(f"it is larger than {MAX_FILE_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"it is not UTF-8 text (see byte {error.start:,})") from error


def _fields(front_matter: str) -> dict[str, object]:
    import yaml

    if len(front_matter) > MAX_FRONT_MATTER_CHARS:
        raise InvalidInput(f"its front matter is over {MAX_FRONT_MATTER_CHARS:,} characters")
    # BaseLoader makes only text, lists and maps, so `name: no` stays text.
    try:
        try:
            fields = yaml.load(front_matter, yaml.BaseLoader)
        except yaml.YAMLError as error:
            # Many skills say `description: Use when: ...`, which YAML takes only as a block.
            try:
                fields = yaml.load(_PLAIN_FIELD.sub(r"\1 >-\n ", front_matter), yaml.BaseLoader)
            except yaml.YAMLError:
                mark = getattr(error, "problem_mark", None)
                where = f" in line {mark.line + 1}" if mark else ""
                cause = getattr(error, "problem", "a control character")
                raise InvalidInput(f"its front matter is not YAML: {cause}{where}") from error
    except RecursionError:
        raise InvalidInput("its front matter is nested too deeply") from None
    if not isinstance(fields, dict):
        raise InvalidInput("its front matter must have `name:` and `description:` lines")
    return {key.lower(): value for key, value in fields.items()}


def _text(fields: dict[str, object], key: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise InvalidInput(f"its `{key}` must be text; put it in quotes")
    return " ".join(scrub(value).split())
