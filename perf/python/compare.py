"""Measures our Python package against zerofs-client 0.4, and prints a Markdown table.

    pip install ./ffi/python 'zerofs-client==0.4.*'
    python perf/python/compare.py OUR_TARGETS [THEIR_TARGETS]

The packages take turns within each round, and alternate in going first. Every file is new, nothing is synced, and all
that is read is compared with what was written, off the clock. zerofs-client is awaited directly, its fastest form.
"""

import argparse
import asyncio
import importlib
import os
import statistics
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import zerofs_fast


@dataclass(frozen=True)
class Package:
    name: str
    write: Callable[[str, bytes], Awaitable[object]]
    read: Callable[[str], Awaitable[bytes]]
    # For the work around the measurement, on the same server.
    helper: zerofs_fast.Client


@dataclass(frozen=True)
class Workload:
    label: str
    size: int
    count: int
    unit: str
    units_per_file: int


def ours(targets: str) -> Package:
    client = zerofs_fast.Client(targets)

    async def write(path: str, data: bytes) -> int:
        return client.write_bytes(path, data)

    async def read(path: str) -> bytes:
        return client.read_bytes(path)

    return Package("zerofs-fast", write, read, client)


async def theirs(targets: str) -> Package:
    # By name, so that checking this file's types does not need the package.
    client = await importlib.import_module("zerofs_client").Client.connect(targets)
    return Package("zerofs-client", client.write, client.read, zerofs_fast.Client(targets))


async def measure(package: Package, workload: Workload) -> dict[str, float]:
    """The rates of one round."""
    directory = f"/compare-{uuid.uuid4().hex}"
    files = {f"{directory}/{index}": os.urandom(workload.size) for index in range(workload.count)}
    package.helper.mkdir(directory)
    began = time.perf_counter()
    for path, data in files.items():
        await package.write(path, data)
    seconds = {"write": time.perf_counter() - began, "read": 0.0}
    # Otherwise reads would compete with the upload of what has just been written.
    package.helper.sync()
    for path, data in files.items():
        began = time.perf_counter()
        found = await package.read(path)
        seconds["read"] += time.perf_counter() - began
        if found != data:
            raise SystemExit(f"{package.name} read back other data than it wrote to {path}")
    for path in files:
        package.helper.unlink(path)
    package.helper.rmdir(directory)
    package.helper.sync()
    return {operation: workload.count * workload.units_per_file / spent for operation, spent in seconds.items()}


def cell(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("our_targets", help="the server for zerofs-fast")
    parser.add_argument("their_targets", nargs="?", help="the server for zerofs-client (default: the same)")
    parser.add_argument("--rounds", type=positive, default=5, help="after one to warm up (default: 5)")
    parser.add_argument("--small-files", type=positive, default=1000, help="of 4 KiB, in each round (default: 1000)")
    parser.add_argument("--large-files", type=positive, default=2, help="in each round (default: 2)")
    parser.add_argument("--large-mib", type=positive, default=32, help="the size of each (default: 32)")
    args = parser.parse_args()

    packages = [ours(args.our_targets), await theirs(args.their_targets or args.our_targets)]
    print("| Median (range) | zerofs-fast | zerofs-client | Ratio |\n|---|---|---|---|")
    for workload in (
        Workload("4 KiB", 4096, args.small_files, "files/s", 1),
        Workload(f"{args.large_mib} MiB", args.large_mib << 20, args.large_files, "MiB/s", args.large_mib),
    ):
        rates: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for index in range(1 + args.rounds):
            for package in packages[:: -1 if index % 2 else 1]:
                for operation, rate in (await measure(package, workload)).items():
                    rates[package.name, operation].append(rate)
        for operation in "write", "read":
            our_rates, their_rates = (rates[package.name, operation][1:] for package in packages)
            ratio = statistics.median(our_rates) / statistics.median(their_rates)
            label = f"{operation.title()} {workload.label}, {workload.unit}"
            print(f"| {label} | {cell(our_rates)} | {cell(their_rates)} | {ratio:.1f}\N{MULTIPLICATION SIGN} |")


if __name__ == "__main__":
    asyncio.run(main())
