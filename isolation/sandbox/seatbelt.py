"""The sandbox on macOS."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from callboard.isolation.sandbox.view import View

PROGRAM = "/usr/bin/sandbox-exec"
_PRIVATE = ("/Users", "/Volumes", "/private/tmp", "/private/var/folders", "/private/var/root")
# No keychain, no launch services and no Apple events: each is a way to keys or out of the sandbox.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty file-read*)
(allow process-info* signal (target same-sandbox))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.logd"))
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))"""
_HIDE, _READ, _WRITE = "deny file-read*", "allow file-read*", "allow file-read* file-write*"


class Seatbelt:
    name = "Seatbelt"
    own_network = False
    own_processes = False
    shows_worktree_at_source = False
    denial = re.compile(r": Operation not permitted$|\[Errno 1\] |EPERM: ")

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], view: View
    ) -> tuple[list[str], dict[str, str]]:
        host = view.host
        access = dict.fromkeys((path.resolve() for path in host.toolchains), _READ)
        access |= dict.fromkeys((*map(Path, _PRIVATE), *host.hidden, *view.sources), _HIDE)
        access |= dict.fromkeys(host.stand_ins, _HIDE)
        access |= dict.fromkeys((path.resolve() for path in (*host.mounts, *view.readable)), _READ)
        access |= {source / ".git": _HIDE for source in view.sources}
        access |= {view.root: _READ if view.read_only else _WRITE}
        access |= {view.home: _WRITE, view.tmp: _WRITE}
        # The last rule that matches decides. Paths are parameters, so none is read as a rule.
        rules, parameters = [_BASE], []
        for number, path in enumerate(sorted(access, key=lambda path: path.parts)):
            rules.append(f'({access[path]} (subpath (param "P{number}")))')
            parameters += ["-D", f"P{number}={path}"]
        rules.append("(allow file-read-metadata)")
        for port in filter(None, (view.gateway, *view.ports)):
            rules.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
        return [PROGRAM, "-p", "\n".join(rules), *parameters, "--", *argv], dict(env)
