"""Real `nats-server` processes on loopback, and workers as processes."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from callboard.cluster.address import Address

ROOT = Path(__file__).parents[2]
PROGRAM = shutil.which("nats-server", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")


def free_ports(count):
    with ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in bound]


class Process:
    """It can be started again. Its output is added to `log`."""

    def __init__(self, argv, log):
        self.argv, self.log = [str(each) for each in argv], log
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.argv, stdout=log, stderr=log, cwd=ROOT, start_new_session=True
            )

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(45)
        finally:
            self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def worker(url, data, *arguments):
    argv = [sys.executable, "-m", "callboard", "worker", "--nats", url, "--data", data]
    return Process([*argv, *arguments], data.with_suffix(".log"))


async def evenly_spread(url, workers, shards):
    """Wait until each worker says that it holds its share."""
    async with Address(url).connected() as nats:
        loads, heard = await nats.subscribe("callboard.load.*"), {}
        with anyio.fail_after(60):
            while list(heard.values()).count(b"%d" % (shards // workers)) < workers:
                message = await loads.next_msg(60)
                heard[message.subject] = message.data


class Nats:
    """One server, or a cluster of them. `config` is added to the configuration of each."""

    def __init__(self, folder, count=1, config=""):
        if PROGRAM is None:
            raise SystemExit("This needs nats-server. On Debian: apt-get install nats-server")
        ports = free_ports(2 * count)
        self.ports, routes = ports[:count], ports[count:]
        self.hosts = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        self.url = f"nats://{self.hosts}"
        self.servers = []
        for number, port in enumerate(self.ports):
            (home := folder / f"nats-{number}").mkdir(parents=True)
            lines = [f'listen: "127.0.0.1:{port}"', f"server_name: n{number}", config]
            lines.append(f'jetstream {{ store_dir: "{home}" }}')
            if count > 1:
                peers = ", ".join(f'"nats://127.0.0.1:{each}"' for each in routes)
                own = f'listen: "127.0.0.1:{routes[number]}"'
                lines.append(f"cluster {{ name: local, {own}, routes: [{peers}] }}")
            (home / "config").write_text("\n".join(lines))
            self.servers.append(Process([PROGRAM, "--config", home / "config"], home / "log"))
        for server in self.servers:
            while "Server is ready" not in server.log.read_text():
                if server.popen.poll() is not None:
                    self.close()
                    raise RuntimeError(server.log.read_text())
                time.sleep(0.01)

    def close(self):
        for server in self.servers:
            with suppress(OSError):
                server.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
