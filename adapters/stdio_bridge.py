"""Carries MCP between standard streams and a run's gateway, for an agent that has no HTTP client.

Its text is run inside the sandbox, with the standard library alone.
"""

import os
import sys
import threading
import urllib.request


def main(url: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    headers = {"Authorization": f"Bearer {os.environ['CALLBOARD_GATEWAY_TOKEN']}"}
    printing = threading.Lock()

    def forward(message: bytes) -> None:
        with opener.open(urllib.request.Request(url, message, headers)) as reply:
            for line in reply:
                if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    with printing:
                        sys.stdout.buffer.write(data + b"\n")
                        sys.stdout.buffer.flush()

    for message in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=forward, args=(message,), daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1])
