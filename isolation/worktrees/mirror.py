"""The runtime's own copy of a repo's history, which worktrees borrow their objects from.

Nothing is ever pruned from a mirror, so a worktree outlives whatever happens to its source.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from callboard.isolation.disk import Blocking, read_if_there, write_private
from callboard.isolation.environment import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from callboard.isolation.git import Git, create_repository, pack_refs, parse_refs
from callboard.isolation.worktrees.source import Source


class Mirror:
    """Its packed refs name what it is known to hold. The caller lets in one writer at a time."""

    def __init__(self, path: Path, host_env: Mapping[str, str], blocking: Blocking) -> None:
        self.path = path
        self._env = host_env
        self._blocking = blocking

    async def catch_up(self, source: Source, refs: Mapping[str, str]) -> None:
        """Copy in whatever `refs` need from the source."""
        held = await self._blocking(lambda: self._open(source))
        if wanted := set(refs.values()) - held:
            await self._pack(source, wanted, held)
            tips = pack_refs({f"refs/held/{tip}": tip for tip in refs.values()})
            await self._blocking(lambda: write_private(self.path / "packed-refs", tips))

    async def complete(self, source: Source, commit: str) -> None:
        """Copy the files of `commit`, which a partial clone may have got since we copied it."""
        record = self.path / "complete-trees"
        held = set(os.fsdecode(await self._blocking(lambda: read_if_there(record))).split())
        if (tree := f"{commit}^{{tree}}") not in held:
            await self._pack(source, {tree}, held)
            await self._blocking(lambda: write_private(record, " ".join({tree, *held}).encode()))

    async def _pack(self, source: Source, wanted: set[str], held: set[str]) -> None:
        # Unlike a fetch, this reuses the source's compressed data and has no pack to index again.
        await Git(self._env, self.path, GIT_DIR=".", **source.lend)(
            *("pack-objects", "--revs", "--quiet", "--non-empty", "--delta-base-offset"),
            *("--window=0", "--compression=0"),  # Loose objects are not worth compressing again.
            "--missing=allow-any",  # A partial clone lacks old files, and so does its mirror.
            "objects/pack/pack",
            stdin="".join([f"{want}\n" for want in wanted] + [f"^{have}\n" for have in held]),
            config={"pack.useBitmaps": "false"},
        )

    def _open(self, source: Source) -> set[str]:
        if not (self.path / "HEAD").exists():
            create_repository(self.path, head="main", object_format=source.object_format, bare=True)
        shallow = read_if_there(source.git_dir / "shallow")
        if shallow != read_if_there(self.path / "shallow"):
            # The history behind the tips that we hold has changed.
            (self.path / "packed-refs").unlink(missing_ok=True)
            (self.path / "shallow").unlink(missing_ok=True)
            if shallow:
                write_private(self.path / "shallow", shallow)
        return set(parse_refs(os.fsdecode(read_if_there(self.path / "packed-refs"))).values())

    async def fetch(self, upstream: str, ref: str, authorization: str | None) -> str:
        """Fetch one ref from the remote, and return its commit."""
        names = (*CERTIFICATE_VARIABLES, *PROXY_VARIABLES)
        network = {name: self._env[name] for name in names if name in self._env}
        git = Git(
            self._env, self.path, GIT_DIR=".", GIT_ALLOW_PROTOCOL="file:http:https", **network
        )
        config = {"http.extraHeader": f"Authorization: {authorization}"} if authorization else {}
        await git("fetch", "--quiet", "--no-tags", "--", upstream, ref, config=config)
        return await git.commit_of("FETCH_HEAD")
