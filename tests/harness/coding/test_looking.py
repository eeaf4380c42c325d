import os
import random
import subprocess
import tracemalloc

import pytest

from callboard.harness.coding import searching, walk

pytestmark = pytest.mark.anyio


async def test_read_pages_through_numbered_lines(desk):
    desk.put({"d/f": b"\xef\xbb\xbfa\r\n\tb\xff\rc", "d/empty": ""})
    assert await desk.ok("read", path="d/f") == "1\ta\n2\t\tb\ufffd\n3\tc"
    page = await desk.ok("read", path="d/f", limit=1)
    assert page == "1\ta\n[There is more. Go on with offset=2.]"
    assert await desk.ok("read", path="d/f", offset=3, limit=1) == "3\tc"
    assert "last line is 3" in await desk.error("read", path="d/f", offset=4)
    assert await desk.ok("read", path="d/empty") == "[The file is empty.]"
    assert await desk.ok("read", path="d") == "1\tempty\n2\tf"
    assert await desk.error("read", path="no/f") == "no/f: No such file or directory."


async def test_a_huge_file_costs_little_output_and_memory(desk):
    desk.put({"f": b"x" * 10**8 + b"needle\n" + b"line of text\n" * 10**5})
    tracemalloc.start()
    page = await desk.ok("read", path="f", limit=10**9)
    hit = await desk.ok("search", pattern="needle")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "[... 99,998,006 more characters]\n2\tline of text" in page
    assert len(page) < 46_000
    assert hit == "f:1:[...]" + "x" * 394 + "needle"
    assert peak < 5 * 10**7


async def test_images_and_pdfs_are_known_by_their_content(desk):
    png = b"\x89PNG\r\n\x1a\n\0"
    desk.put({"a.jpg": png, "b": b"%PDF-1.7", "c.png": b"\0\1", "big.png": png + bytes(4 * 10**6)})
    (image,) = (await desk.call("read", path="a.jpg")).attachments
    assert (image.data, image.media_type) == (png, "image/png")
    assert (await desk.call("read", path="b")).attachments[0].media_type == "application/pdf"
    assert "binary" in await desk.error("read", path="c.png")
    assert "too large" in await desk.error("read", path="big.png")


@pytest.mark.parametrize("pattern", ["a", "^$", "b$", r"a\s*b", "^", "é.", "x*", "[^a]b"])
async def test_search_agrees_with_grep(desk, pattern):
    rng = random.Random(1)
    pieces = ["a", "b", " ", "é", "\n", "\n"]
    desk.put({f"f{n:02}": "".join(rng.choices(pieces, k=n)) + "b\n"[: n % 3] for n in range(40)})
    for around in (0, 2):
        printed = subprocess.check_output(
            ["grep", "-nE", f"-C{around}", "-e", pattern, *sorted(desk.files())],
            cwd=desk.cwd,
            encoding="utf-8",
        )
        found = await desk.ok("search", pattern=pattern, context_lines=around, limit=1000)
        assert found.split("\n") == [line for line in printed.splitlines() if line != "--"]


async def test_search_takes_options_and_files_as_editors_save_them(desk, monkeypatch):
    monkeypatch.setattr(searching, "BLOCK_BYTES", 16)
    desk.put({"a.py": b"\xef\xbb\xbfHit\r\n" + b"\xe9\r\n" * 20 + b"hit", "b": "hit", "c": "hit\0"})
    found = await desk.ok("search", pattern="^hit$", ignore_case=True, glob="*.py")
    assert found == "a.py:1:Hit\na.py:22:hit"
    assert await desk.ok("search", pattern="(?i)hit", paths_only=True) == "a.py\nb"
    assert await desk.ok("search", pattern="hit", path="b") == "b:1:hit"
    assert "more than these 1" in await desk.ok("search", pattern="hit", limit=1)
    assert "RE2" in await desk.error("search", pattern="(?<=a)b")


async def test_catastrophic_patterns_are_harmless(desk):
    stars = "*a" * 30 + "*b"
    desk.put({"a" * 200: "a" * 10**6 + "!", ".gitignore": stars})
    assert await desk.ok("search", pattern="^(a|aa)+$") == "No line matches."
    assert await desk.ok("find", pattern=stars) == "No file matches."
    assert "RE2" in await desk.error("search", pattern="((a{1000}){1000}){1000}")


@pytest.mark.parametrize(
    ("pattern", "path", "found"),
    [
        ("*.py", ".", ".h.py a.py src/b.py src/deep/c.py"),
        ("src/*.py", ".", "src/b.py"),
        ("./*.py", ".", ".h.py a.py"),
        ("src/**/*.{py,ts}", ".", "src/b.py src/d.ts src/deep/c.py"),
        ("[!b].??", "src", "src/d.ts src/deep/c.py"),
        ("**/other", "..", "../other"),
        ("a.py", "..", "a.py"),
        ("bad*", ".", "bad\ufffd"),
    ],
)
async def test_find_matches_globs(desk, pattern, path, found):
    names = ["a.py", ".h.py", "src/b.py", "src/d.ts", "src/deep/c.py", "../other", ".git/e.py"]
    desk.put(dict.fromkeys([*names, os.fsdecode(b"bad\xff")], ""))
    assert (await desk.ok("find", pattern=pattern, path=path)).split() == found.split()


async def test_what_is_ignored_agrees_with_git(desk, git):
    rng = random.Random(2)
    rules = ["*", "*/", "a", "a/", "/a", "b", "a/*", "a/**", "**/b", "a/**/b", "*.c", "a/b/", "?"]
    rules += ["x.c ", "# a", "[ab]", "[", "\\", "**", "/*", "**/", "b/*/", "[[:alpha:]]"]
    rules += ["a**", "[!a]", "{a,b}", "\\y", "y\\ ", "[]a]"]
    names = ["x.c", "y", "a/x.c", "a/y", "a/a", "a/b/x.c", "a/b/y", "b/a/b", "b/a/y", "b/b", "b/z"]
    for n in range(200):
        desk.put({f"{n}/{name}": "" for name in names})
        for folder in ("", "a/"):
            lines = [rng.choice(["", "!"]) + rule for rule in rng.choices(rules, k=3)]
            desk.put({f"{n}/{folder}.gitignore": rng.choice(["\n", "\r\n"]).join([*lines, ""])})
    desk.put({".git/info/exclude": "z"})
    listed = git("ls-files", "--others", "--exclude-standard").split()
    assert set((await desk.ok("find", pattern="*", limit=10**4)).split()) == set(listed)


async def test_ignored_files_are_reached_by_name_or_on_request(desk):
    desk.put({".gitignore": "out/\n*.log", "out/f": "", "src/f": "", "src/g.log": ""})
    assert await desk.ok("find", pattern="*", path="src") == "src/f"
    assert await desk.ok("find", pattern="*", path="out") == "out/f"
    assert await desk.ok("find", pattern="f", include_ignored=True) == "out/f\nsrc/f"


async def test_a_search_that_runs_out_of_time_says_so(desk, monkeypatch):
    desk.put({"f": "x"})
    monkeypatch.setattr(walk, "TIME_LIMIT_S", 0)
    assert "Incomplete" in await desk.ok("search", pattern="x")


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("user service", "src/user_service.py"),
        ("UserService", "src/user_service.py"),
        ("usrsvc", "src/user_service.py"),
        ("biling", "src/billing.py"),
        ("refund invoice", "src/billing.py"),
        ("tests user", "tests/user.py"),
    ],
)
async def test_search_files_ranks_the_likeliest_file_first(desk, query, best):
    desk.put({"src/user_service.py": "", "tests/user.py": "service", "notes": "invoice"})
    desk.put({"src/billing.py": "def refund(invoice): ...", "unrelated": "nothing"})
    ranked = (await desk.ok("search_files", query=query)).split()
    assert ranked[0] == best
    assert "unrelated" not in ranked
