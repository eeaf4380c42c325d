"""`make released`: write the fixtures of the current format, and the table in docs/store.md.

Those of a release have its version in their names, and are left alone.
"""

import re
import tempfile
from base64 import b64encode
from pathlib import Path

import anyio
import msgspec

from callboard import Limits
from callboard.store.maintenance.tables import TABLES
from callboard.store.maintenance.work_tables import WORK_TABLES
from callboard.store.store import FORMAT_VERSION
from tests.store.released import HERE, load, read_whole, stored
from tests.store.released.scene import Scene, stage_everything
from tests.store.released.team import Team

PAGE = HERE.parents[2] / "docs/store.md"


async def staged_rows(data):
    """What a kill would leave of the scene."""
    scene = Scene()
    async with scene.open(data, limits=Limits(shutdown_grace_s=0)) as runtime:
        await stage_everything(scene, runtime)
        rows = stored(data)
    found = [TABLES.read(key, value).table for key, value in rows.items()]
    if empty := [table.name for table in TABLES if table not in (*found, *WORK_TABLES)]:
        raise AssertionError(f"Extend `stage_everything`: it leaves {empty} empty.")
    return rows


def write(name, rows, shown):
    fixture = HERE / f"{name}-{FORMAT_VERSION}.txt"
    fixture.write_bytes(
        b"".join(b"%b %b\n" % (b64encode(k), b64encode(v)) for k, v in rows.items())
    )
    fixture.with_suffix(".json").write_bytes(msgspec.json.encode(shown) + b"\n")
    print(f"Wrote {len(rows)} rows to {fixture}")


async def main(scratch):
    rows = await staged_rows(scratch / "staged")
    async with Scene(resumed=True).open(load(rows, scratch / "read"), recover=False) as runtime:
        shown = await read_whole(runtime)
    write("format", rows, shown)
    team = Team()
    async with team.open(scratch / "team") as runtime:
        await team.stage(runtime)
        rows = stored(scratch / "team")
    async with Team(resumed=True).open(load(rows, scratch / "work"), recover=False) as runtime:
        write("work", rows, await Team.read(runtime))
    table = re.compile(r"^\| Table \| Key \|.*?(?=\n\n)", re.MULTILINE | re.DOTALL)
    PAGE.write_text(table.sub(lambda _: TABLES.as_markdown(), PAGE.read_text()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, Path(scratch))
