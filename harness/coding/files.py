"""The file tools, as a model sees them. Their work is done in the tool pool."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Annotated, Any, Final, TypeVar
from weakref import WeakValueDictionary

from msgspec import Meta

from callboard.domain.action import Action
from callboard.domain.attachments import Attachment
from callboard.harness.coding.document import Document
from callboard.harness.coding.patch_format import parse_patch
from callboard.harness.coding.patching import apply_changes
from callboard.harness.coding.reading import show_file
from callboard.harness.coding.tree import File, Tree
from callboard.harness.context import Context
from callboard.harness.tool import ToolError, tool

T = TypeVar("T")
Count = Annotated[int, Meta(ge=1)]
Pattern = Annotated[str, Meta(min_length=1)]

# Runs that share a root take turns to change it, so that neither overwrites the other's edit.
_turns: "WeakValueDictionary[object, threading.Lock]" = WeakValueDictionary()
_turns_lock: Final = threading.Lock()


async def _on_tree(context: Context, work: Callable[[Tree], T], *, changes: bool = False) -> T:
    paths = await context.host.workplace.paths()
    with _turns_lock:
        turn = _turns.setdefault(paths.root, threading.Lock()) if changes else nullcontext()

    def run() -> T:
        try:
            with turn:
                return work(Tree(paths.root, paths.cwd))
        except OSError as error:
            raise ToolError(f"{error.filename or 'The file'}: {error.strerror}.") from error

    return await context.host.in_thread(run)


@tool(read_only=True)
async def read(
    path: str, offset: Count = 1, limit: Count = 2000, *, context: Context
) -> str | list[str | Attachment]:
    """Read a text file, look at an image or a PDF, or list a folder.

    Each line comes after its number and a tab, which are not part of the file.

    Args:
        path: Relative to the working directory, or absolute.
        offset: The number of the first line to show.
        limit: The most lines to show.
    """
    return await _on_tree(context, lambda tree: show_file(tree, path, offset, limit))


@tool(effects=["workspaceMutation"])
async def write(path: str, content: str, *, context: Context) -> str:
    """Create a file, or replace all of its content. Missing folders are created."""

    def work(tree: Tree) -> str:
        data = content.encode()
        tree.commit({tree.locate_for_change(path): File(data)})
        return f"Wrote {len(data):,} bytes to {path}."

    return await _on_tree(context, work, changes=True)


@tool(effects=["workspaceMutation"])
async def edit(
    path: str, old: str, new: str, replace_all: bool = False, *, context: Context
) -> str:
    """Replace a piece of text in a file. The file keeps its line endings.

    Args:
        old: The exact text, with its indentation and without line numbers. It must occur only
            once, so include enough of the lines around it.
        new: The text to put in its place.
        replace_all: Replace every occurrence.
    """

    def work(tree: Tree) -> str:
        place = tree.locate_for_change(path)
        document = Document(tree.load(place).data, path)
        data, count = document.replace(old, new, everywhere=replace_all)
        tree.commit({place: File(data)})
        return f"Edited {path}." if count == 1 else f"Edited {path} in {count:,} places."

    return await _on_tree(context, work, changes=True)


def _patch_action(arguments: dict[str, Any]) -> Action:
    try:
        removes = any(change.removes for change in parse_patch(arguments["patch"]))
    except (ToolError, UnicodeError):
        removes = False  # The call fails in the same way, before it touches a file.
    return Action(frozenset(["fileDelete"] if removes else []))


@tool(effects=["workspaceMutation"], action=_patch_action)
async def apply_patch(patch: str, *, context: Context) -> str:
    """Add, change, move or delete several files at once. If any part fails, no file changes.

    Send a unified diff, as git prints it, or this format, with about three lines of context:

    *** Begin Patch
    *** Add File: path
    +each line of the new file
    *** Update File: path
    *** Move to: new path (optional)
    @@ a line above the change, such as its def (optional)
     context
    -removed
    +added
    *** Delete File: path
    *** End Patch
    """
    return await _on_tree(
        context, lambda tree: apply_changes(tree, parse_patch(patch)), changes=True
    )


@tool(read_only=True)
async def search(
    pattern: Pattern,
    path: str = ".",
    glob: str | None = None,
    ignore_case: bool = False,
    context_lines: Annotated[int, Meta(ge=0, le=20)] = 0,
    paths_only: bool = False,
    include_ignored: bool = False,
    limit: Count = 100,
    *,
    context: Context,
) -> str:
    """Get the lines of text files that match a regular expression, as path:line:text.

    Args:
        pattern: RE2 syntax, so no look-around or back-references. It matches within one line.
        path: The folder or file to look in.
        glob: Only files that match this, such as `*.py` or `src/**/*.{ts,tsx}`.
        context_lines: Lines to show before and after each match.
        paths_only: List just the files that have a match.
        include_ignored: Also look in files that git ignores.
        limit: The most matches to show.
    """

    def work(tree: Tree) -> str:
        from callboard.harness.coding.searching import grep
        from callboard.harness.coding.walk import Walk

        return grep(
            Walk(tree, path, glob, include_ignored),
            pattern,
            ignore_case=ignore_case,
            around=context_lines,
            paths_only=paths_only,
            limit=limit,
        )

    return await _on_tree(context, work)


@tool(read_only=True)
async def find(
    pattern: Pattern,
    path: str = ".",
    include_ignored: bool = False,
    limit: Count = 200,
    *,
    context: Context,
) -> str:
    """List the files whose paths match a glob.

    Args:
        pattern: Such as `*.py` or `src/**/test_*.{js,ts}`. With no slash, it matches names at any
            depth.
        path: The folder to look in.
        include_ignored: Also list files that git ignores.
        limit: The most paths to show.
    """

    def work(tree: Tree) -> str:
        from callboard.harness.coding.searching import list_paths
        from callboard.harness.coding.walk import Walk

        return list_paths(Walk(tree, path, pattern, include_ignored), limit)

    return await _on_tree(context, work)


@tool(read_only=True)
async def search_files(
    query: str,
    path: str = ".",
    limit: Annotated[int, Meta(ge=1, le=200)] = 20,
    *,
    context: Context,
) -> str:
    """List the files that best fit a few words, best first, when you do not know the exact name.

    Args:
        query: Words from a file's name, path or contents. A name may be abbreviated or misspelt.
        path: The folder to look in.
        limit: The most paths to show.
    """

    def work(tree: Tree) -> str:
        from callboard.harness.coding.searching import rank
        from callboard.harness.coding.walk import Walk

        return rank(Walk(tree, path, None, include_ignored=False), query, limit)

    return await _on_tree(context, work)
