"""A skill: instructions that an agent follows on request, in the Agent Skills format."""

from msgspec import Struct


class Skill(Struct, frozen=True):
    """`body` is the Markdown after the front matter. `path` is the absolute path of SKILL.md."""

    name: str
    description: str
    body: str
    path: str
