"""The sandbox on Linux and WSL2."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from callboard.isolation.sandbox.mounts import OWN, plan_mounts
from callboard.isolation.sandbox.view import View

# With --as-pid-1, bwrap returns only once every process inside is gone. There is no --new-session
# because `Child` has made one, and staying in its group closes the gap before --die-with-parent.
_CONFINE = (
    *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--as-pid-1", "--die-with-parent"),
    *("--cap-drop", "ALL"),
)
# Starts socat, which is its third argument, and returns once it listens or has failed.
_BRIDGE = """bridge() {
  { "$3" -d -d -t 600 "TCP4-LISTEN:$1,bind=127.0.0.1,fork,backlog=512" "$2" 2>&1 & } |
    while read -r line; do case $line in *listening*) break; esac; done
}"""


def bridge_port(ports: Iterable[int]) -> int:
    """Where the gateway listens, as seen from inside."""
    return min(set(range(18_128, 19_000)).difference(ports))


class Bubblewrap:
    name = "bubblewrap"
    own_network = True
    own_processes = True
    shows_worktree_at_source = True
    denial = re.compile(r": Read-only file system$|\[Errno 30\] |EROFS: |\(os error 30\)")

    def __init__(self, program: str, socat: str | None) -> None:
        self._program = program
        self._socat = socat and os.path.realpath(socat)
        self._resolve = cache(os.path.realpath)

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], view: View
    ) -> tuple[list[str], dict[str, str]]:
        mounts = plan_mounts(view, self._resolve)
        script = []
        if self._socat and view.gateway:
            socat = shlex.quote(mounts.reach(self._socat))
            mounts.bind(str(view.gateway), at=f"{OWN}/gateway")
            port = bridge_port(view.ports)
            script = [_BRIDGE, f"bridge {port} UNIX-CONNECT:{OWN}/gateway {socat}"]
            proxy = f'proxyport={port},proxyauth=run:"$CALLBOARD_GATEWAY_TOKEN"'
            script += [
                f"bridge {p} PROXY:127.0.0.1:127.0.0.1:{p},{proxy} {socat}" for p in view.ports
            ]
        # The loader's variables must not reach bwrap itself, which still runs outside.
        loader = {name: value for name, value in env.items() if name.startswith("LD_")}
        script += [f"export {shlex.quote(f'{name}={value}')}" for name, value in loader.items()]
        script.append('"$@"; exit $?')  # The shell stays, as process 1, to reap orphans.
        command = [self._program, *_CONFINE, *mounts.arguments(), "--chdir", str(view.cwd)]
        command += ["--", "/bin/sh", "-c", "\n".join(script), "sandbox", *argv]
        outer = {name: value for name, value in env.items() if name not in loader}
        return command, outer | {"TMPDIR": "/tmp"}
