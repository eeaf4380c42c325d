"""Kill and freeze workers and NATS servers under load, and check what is left."""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import anyio
import click

import callboard
from callboard import maintenance
from callboard.cluster.address import Address
from callboard.cluster.layout import Cluster
from callboard.cluster.moving import copy_shard
from callboard.store import keys
from callboard.store.directory import read_only, store_path
from callboard.store.disk import LmdbDisk
from callboard.testing import cast
from callboard.testing import observations as seen
from callboard.testing.invariants import ALL, Violation, judge_directory
from tests.chaos.campaign import Round
from tests.cluster import servers
from tests.cluster.load import FOLDER_VARIABLE, SHARDS, WORKSPACES, Load

CALLERS = 6
GOING_AGAIN_S = 10


class Campaign(Round):
    """Three servers and two workers. The faults take turns, and each strikes one at random."""

    def __init__(self, folder, seed, lease_s=4.0):
        super().__init__(folder, seed)
        self.lease_s = lease_s
        self.outages = defaultdict(list)
        self.faults = [self.kill_a_worker, self.freeze_a_worker, self.kill_a_nats_server]

    def play(self, faults):
        """Return the violations."""
        os.environ[FOLDER_VARIABLE] = str(self.folder)
        with ExitStack() as stack:
            stack.callback(os.environ.pop, FOLDER_VARIABLE)
            self.nats = stack.enter_context(servers.Nats(self.folder, 3))
            options = [
                "--app",
                "tests.cluster.load:app",
                "--shards",
                SHARDS,
                "--lease",
                self.lease_s,
            ]
            self.workers = [
                stack.enter_context(servers.worker(self.nats.url, self.folder / name, *options))
                for name in ("one", "two")
            ]
            anyio.run(self._strike, faults)
            codes = [each.stop() for each in self.workers]
            anyio.run(self._copy_shards)
        found = [Violation("workers_drain", f"One exited with {code}.") for code in codes if code]
        for worker in self.workers:
            if "Traceback" in worker.log.read_text():
                found.append(Violation("nothing_raises", f"{worker.log} has a traceback."))
        for shard in range(SHARDS):
            flaws = maintenance.verify(self.folder / f"shard-{shard}").flaws
            found += [Violation("the_store_is_whole", str(flaw)) for flaw in flaws]
        self._join_shards()
        invariants = [*ALL, cast.wiping_needs_approval, self.files_show_each_effect_once]
        return found + judge_directory(self.folder / "data", self._record(), invariants)

    async def kill_a_worker(self):
        number = self.random.randrange(2)
        self.workers[number].kill()
        shutil.rmtree(self.folder / ("one", "two")[number], ignore_errors=True)
        yield
        self.workers[number].start()

    async def freeze_a_worker(self):
        worker, woken_at = self.random.choice(self.workers), time.monotonic() + self.lease_s * 1.25
        worker.popen.send_signal(signal.SIGSTOP)
        yield
        await anyio.sleep(max(0, woken_at - time.monotonic()))
        worker.popen.send_signal(signal.SIGCONT)
        await anyio.sleep(0.5)

    async def kill_a_nats_server(self):
        server = self.random.choice(self.nats.servers)
        server.kill()
        yield
        server.start()
        await anyio.sleep(2)

    async def _strike(self, faults):
        load, stopping = Load(self.folder, [], self.random.random()), anyio.Event()
        async with (
            callboard.connect(self.nats.url, wait=60) as runtime,
            anyio.create_task_group() as tasks,
        ):
            await servers.evenly_spread(self.nats.url, 2, SHARDS)
            tasks.start_soon(load.call, runtime, CALLERS, stopping)
            for number in range(faults):
                load.names = [f"{number}{letter}" for letter in "abc"]
                await anyio.sleep(self.random.uniform(0.5, 1.5))
                load.observe(seen.Opened())
                fault = self.faults[number % len(self.faults)]
                began = time.monotonic()
                async for _ in fault():
                    async with anyio.create_task_group() as probes:
                        for name in WORKSPACES:
                            probes.start_soon(_probe, runtime.workspace(name), f"probe{number}")
                    self.outages[fault.__name__].append(outage_s := time.monotonic() - began)
                    print(f"{number + 1:>4} {fault.__name__:<20}{outage_s:5.1f} s", flush=True)
                await servers.evenly_spread(self.nats.url, 2, SHARDS)
            stopping.set()
            tasks.cancel_scope.deadline = anyio.current_time() + 120
        assert not tasks.cancel_scope.cancelled_caught, "The runs did not finish."

    async def _copy_shards(self):
        """From NATS alone, so that what only a worker's disk has counts as lost."""
        async with Address(self.nats.url).connected() as nats:
            cluster = await Cluster.find(nats, "callboard")
            for shard in range(SHARDS):
                await copy_shard(cluster, shard, self.folder / f"shard-{shard}")

    def _join_shards(self):
        """The invariants judge one store."""
        (data := self.folder / "data").mkdir()
        events = 0
        with closing(LmdbDisk(store_path(data))) as joined:
            for shard in range(SHARDS):
                with read_only(self.folder / f"shard-{shard}") as store:
                    rows = {}
                    for key, value in store.scan(b""):
                        if key.startswith(keys.OUTBOX):
                            key = keys.OUTBOX + keys.number(events := events + 1)
                        rows[key] = value
                    joined.commit(rows, ())


async def _probe(workspace, name):
    chat = await workspace.conversation(name, agent="probe")
    assert (await (await chat.send(f"{name} of {workspace.name}")).wait()).delivered


@click.command(help=__doc__)
@click.option("--faults", type=click.IntRange(1), default=50)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6))
def main(faults, seed):
    scratch = Path(tempfile.mkdtemp(prefix="callboard-cluster-chaos-"))
    print(f"Seed {seed}, in {scratch}", flush=True)
    campaign = Campaign(scratch / "round", seed)
    violations = campaign.play(faults)
    for name, times in campaign.outages.items():
        spread = f"median {median(times):.1f} s, worst {max(times):.1f} s"
        print(f"  {name:<24}{len(times):>10}  {spread}")
        if max(times) > GOING_AGAIN_S:
            violations.append(Violation("runs_go_again_soon", f"{name} took {max(times):.1f} s."))
    for name, count in campaign.tally.items():
        print(f"  {name:<24}{count:>10,}")
    print(*violations[:20], f"Violations: {len(violations)}.", sep="\n")
    if not violations:
        shutil.rmtree(scratch)
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
