import random

import pytest

from callboard.harness.coding import apply_patch

pytestmark = pytest.mark.anyio

SAVED = {
    "lf": (b"a\nb\nc\nd\n", b"a\nb\nX\nY\nd\n"),
    "crlf": (b"a\r\nb\r\nc\r\nd\r\n", b"a\r\nb\r\nX\r\nY\r\nd\r\n"),
    "cr": (b"a\rb\rc\rd\r", b"a\rb\rX\rY\rd\r"),
    "mixed": (b"a\r\nb\nc\r\nd\n", b"a\r\nb\nX\r\nY\r\nd\n"),
    "mixed the other way": (b"a\nb\r\nc\nd\r\n", b"a\nb\r\nX\nY\nd\r\n"),
    "bom": (b"\xef\xbb\xbfa\nb\nc\nd\n", b"\xef\xbb\xbfa\nb\nX\nY\nd\n"),
    "no final newline": (b"a\r\nb\r\nc\r\nd", b"a\r\nb\r\nX\r\nY\r\nd"),
    "latin-1": (b"\xe9\na\nb\nc\nd\n\xff", b"\xe9\na\nb\nX\nY\nd\n\xff"),
    "tabs and feeds": (b"\tz \x0c\na\nb\nc\nd\n\t", b"\tz \x0c\na\nb\nX\nY\nd\n\t"),
}
HUNK = " a\n b\n-c\n+X\n+Y\n d\n"
UNIFIED = f"--- a/f\n+++ b/f\n@@ -1,4 +1,5 @@\n{HUNK}"


def block(text):
    return f"*** Begin Patch\n{text}*** End Patch\n"


@pytest.mark.parametrize("form", SAVED)
async def test_only_the_edited_span_changes(desk, form):
    before, after = SAVED[form]
    for name, arguments in [
        ("edit", {"path": "f", "old": "c", "new": "X\nY"}),
        ("edit", {"path": "f", "old": "a\nb\nc\nd", "new": "a\nb\nX\nY\nd"}),
        ("edit", {"path": "f", "old": "b\r\nc\r\n", "new": "b\r\nX\r\nY\r\n"}),
        ("apply_patch", {"patch": UNIFIED}),
        ("apply_patch", {"patch": UNIFIED.replace("\n", "\r\n")}),
        ("apply_patch", {"patch": block(f"*** Update File: f\n@@\n{HUNK}")}),
    ]:
        desk.put({"f": before})
        await desk.ok(name, **arguments)
        assert desk.files() == {"f": after}


async def test_a_line_copied_from_a_latin_1_file_keeps_its_bytes(desk):
    desk.put({"f": b"caf\xe9 = 1 # \xfc\n"})
    line = (await desk.ok("read", path="f")).removeprefix("1\t")
    await desk.ok("edit", path="f", old=line, new=line.replace("1", "22"))
    assert desk.files() == {"f": b"caf\xe9 = 22 # \xfc\n"}
    assert "not UTF-8" in await desk.error("edit", path="f", old="22", new="ñ")


@pytest.mark.parametrize(
    ("content", "old", "hint"),
    [
        ("x\ny\nx\n", "x", "line 1, 3"),
        ("aaa", "aa", "more than once"),
        ("if a:\n\treturn 1\n", "    return 1", "line 2:\n\treturn 1"),
        ("x", "", "must have some text"),
        ("x".encode("utf-16"), "x", "UTF-16"),
    ],
)
async def test_an_edit_that_cannot_be_placed_says_why(desk, content, old, hint):
    desk.put({"f": content})
    before = desk.files()
    assert hint in await desk.error("edit", path="f", old=old, new="new")
    assert desk.files() == before


async def test_blanks_at_line_ends_need_not_be_quoted_and_stay(desk):
    desk.put({"f": b"a \r\nx b\t\r\nc\r\nd  \r\n"})
    await desk.ok("edit", path="f", old="b\nc\nd", new="b\nC\nd")
    assert desk.files() == {"f": b"a \r\nx b\t\r\nC\r\nd  \r\n"}


async def test_replace_all_gives_each_place_its_own_line_ending(desk):
    desk.put({"f": b"x\r\nx\nx"})
    assert "3 places" in await desk.ok("edit", path="f", old="x", new="1\n2", replace_all=True)
    assert desk.files() == {"f": b"1\r\n2\r\n1\n2\n1\n2"}


async def test_a_huge_file_is_refused_unread(desk):
    with open(desk.cwd / "f", "wb") as file:
        file.truncate(2**33)
    assert "up to 33,554,432" in await desk.error("edit", path="f", old="a", new="b")


@pytest.mark.parametrize("context_lines", [0, 1, 3])
async def test_what_git_diff_prints_is_applied_exactly(desk, git, context_lines):
    rng = random.Random(context_lines)
    words = ["a", "b", "", "-- x", "++ y", "- ", "\tc ", "@@ z", "é", "*** Add File: q", "\\ w"]
    before, after = {}, {}
    for n in range(300):
        old = rng.choices(words, k=rng.randrange(2, 20))
        new = [w for word in old for w in rng.choice([[word]] * 5 + [[], rng.choices(words, k=2)])]
        ending = rng.choice(["\n", "\r\n"])
        for files, lines in ((before, old), (after, new)):
            files[f"f {n}é"] = (ending.join(lines) + rng.choice(["", ending, ending])).encode()
    desk.put(before)
    git("add", ".")
    desk.put(after)
    patch = git("diff", f"-U{context_lines}")
    desk.put(before)
    await desk.ok("apply_patch", patch=patch)
    assert desk.files() == after


async def test_git_renames_deletions_new_files_and_modes_are_applied(desk, git):
    before = {"same": "s\n", "near": "1\n2\n3\n4\n5\n", "gone": "g", "run": "r\n"}
    desk.put(before)
    git("add", ".")
    base = git("write-tree").strip()
    git("rm", "-qf", "same", "near", "gone")
    desk.put({"d/same é": "s\n", "d/near": "1\n2\n3\n4\n6\n", "empty": "", "new": b"n\r\nm"})
    (desk.cwd / "run").chmod(0o755)
    git("add", ".")
    after, patch = desk.files(), git("diff", "--cached", "-M", base)
    git("read-tree", "--reset", "-u", base)
    await desk.ok("apply_patch", patch=patch)
    assert desk.files() == after
    assert (desk.cwd / "run").stat().st_mode & 0o777 == 0o755


async def test_a_block_adds_moves_and_deletes(desk):
    desk.put({"a": "def f():\n  x\ndef g():\n  x\nend\nend\n", "b": b"\0"})
    patch = block(
        "*** Update File: a\n*** Move to: d/a\n@@ def g():\n-  x\n+  y\n@@\n-end\n+fin\n"
        "*** End of File\n\n*** Delete File: b\n*** Add File: c\n+1\n+\n"
    )
    assert await desk.ok("apply_patch", patch=patch) == "Moved a to d/a\nDeleted b\nAdded c"
    assert desk.files() == {"d/a": b"def f():\n  x\ndef g():\n  y\nend\nfin\n", "c": b"1\n\n"}


async def test_wrong_counts_fences_and_lost_trailing_spaces_are_forgiven(desk):
    desk.put({"f": "a  \n\nb\n", "g": "1\n"})
    patch = (
        "```diff\n--- f\n+++ f\n@@ -7,9 +7,1 @@\n a\n\n-b\n+c\n\n--- g\n+++ g\n@@\n-1\n+2\n```\n"
    )
    await desk.ok("apply_patch", patch=patch)
    assert desk.files() == {"f": b"a  \n\nc\n", "g": b"2\n"}


@pytest.mark.parametrize(
    ("patch", "hint"),
    [
        (block("*** Delete File: g\n*** Update File: f\n-nope\n+x\n"), "Hunk 1 of f does not fit"),
        (block("*** Update File: f\n-x\n+z\n"), "fits at lines 1, 3"),
        (block("*** Update File: f\n-y\n+z\n@@\n-y\n+w\n"), "overlaps"),
        (block("*** Update File: f\n@@ def h\n-x\n"), "not in the file"),
        (block("*** Update File: f\n-y\nz\n"), "Line 4 of the patch"),
        (block("*** Update File: f\n"), "no hunk"),
        (block("*** Add File: f\n+x\n"), "already exists"),
        (block("*** Update File: f\n*** Move to: g\n"), "already exists"),
        (block("*** Add File: n\n+x\n*** Add File: n/m\n+x\n"), "n: Is a"),
        (block("*** Delete File: none\n"), "does not exist"),
        ("*** Begin Patch\n*** Update File: f\n-y\n", "cut short"),
        ("--- a/f\n+++ /dev/null\n@@ -2 +0,0 @@\n-y\n", "not all of its lines"),
        ("diff --git a/f b/f\nBinary files a/f and b/f differ\n", "binary"),
        ("@@ -1 +1 @@\n-y\n+z\n", "names no file"),
        ("", "names no file"),
    ],
)
async def test_a_faulty_patch_changes_nothing_and_says_why(desk, patch, hint):
    desk.put({"f": "x\ny\nx\n", "g": ""})
    assert hint in await desk.error("apply_patch", patch=patch)
    assert desk.files() == {"f": b"x\ny\nx\n", "g": b""}


@pytest.mark.parametrize(
    ("patch", "deletes"),
    [
        (UNIFIED, False),
        ("nonsense", False),
        (block("*** Add File: f\n+*** Delete File: g\n"), False),
        (block("*** Delete File: f\n"), True),
        (block("*** Update File: f\n*** Move to: g\n"), True),
        ("--- a/f\n+++ /dev/null\n", True),
        ("diff --git a/f b/g\nrename from f\nrename to g\n", True),
    ],
)
def test_a_patch_has_the_delete_effect_only_if_it_deletes_or_moves(patch, deletes):
    effects = apply_patch.action({"patch": patch}).effects
    assert effects == {"workspaceMutation", *["fileDelete"] * deletes}
