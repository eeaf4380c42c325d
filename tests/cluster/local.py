"""Three NATS servers and two workers on loopback, until Ctrl-C. Arguments go to the workers."""

import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import callboard.blocking
from tests.cluster.servers import Nats, worker


def main(arguments):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callboard-cluster-")))
        nats = stack.enter_context(Nats(folder, 3))
        arguments = arguments or ["--app", "tests.cluster.app:agents"]
        for name in ("one", "two"):
            started = worker(nats.url, folder / name, "--files", folder / "files", *arguments)
            stack.callback(started.stop)
        print(f"Starting. The logs and the data are in {folder}, until Ctrl-C.", flush=True)
        with callboard.blocking.connect(nats.url, wait=60) as runtime:
            print(f"{len(runtime.tree().children)} shards are served at {nats.url}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main(sys.argv[1:])
