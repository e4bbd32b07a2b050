"""A way to run `slicewright serve` in a process of its own, on loopback."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

_ADDRESSES = re.compile(r"grpc=(\S+:\d+) http=(\S+:\d+)")


class Server(NamedTuple):
    """A running server's process ID and addresses."""

    pid: int
    grpc_address: str
    http_address: str

    def metric(self, name: str) -> float:
        """Return a metric's value, summed over all its labels."""
        with build_opener(ProxyHandler({})).open(f"http://{self.http_address}/metrics", timeout=10) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@contextmanager
def serve(*files: Path, policy: Path | None = None) -> Iterator[Server]:
    command = [sys.executable, "-m", "slicewright", "serve", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    if policy:
        command += ["--policy", str(policy)]
    with subprocess.Popen([*command, *files], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            log = ""
            while not (ready := _ADDRESSES.search(log)):
                if not (line := process.stderr.readline()):
                    raise SystemExit(f"the server ended before it was ready:\n{log}")
                log += line
            # A full pipe would stall the server.
            Thread(target=process.stderr.read, daemon=True).start()
            yield Server(process.pid, *ready.groups())
        finally:
            process.terminate()
