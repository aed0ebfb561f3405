"""One user of a mount: `workload.py KIND DIR`. It prints a line for each operation, until it is killed.

It is a process of its own because, in an outage, even closing a file of the mount waits.
"""

import hashlib
import itertools
import json
import os
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

PROBE_FILE = "probe"
PROBE_TEXT = b"still here\n"
UPLOAD_PIECE_BYTES = 2 << 20
# The first fault meets a writer at full speed. After that, the guests need the CPU to recover.
FULL_SPEED_SECS, SLOWDOWN = 30, {"large": 10, "small": 3, "probe": 2}


@dataclass(frozen=True)
class Operation:
    began: float
    ended: float
    # The errno, or 0 if it was acknowledged.
    error: int
    name: str
    offset: int
    length: int
    sha256: str


def write(dir: Path, name: str, offset: int, length: int) -> Operation:
    data, began, error = os.urandom(length), time.time(), 0
    try:
        # With a buffer, closing would repeat a write that has failed, and report the second error.
        with open(os.open(dir / name, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
            file.seek(offset)
            while (done := file.tell() - offset) < length:
                file.write(data[done:])
            os.fsync(file.fileno())
    except OSError as failure:
        error = failure.errno or -1
    return Operation(began, time.time(), error, name, offset, length, hashlib.sha256(data).hexdigest())


def probe(dir: Path) -> Operation:
    began, error = time.time(), 0
    try:
        data = (dir / PROBE_FILE).read_bytes()
        assert data == PROBE_TEXT, data
    except OSError as failure:
        error = failure.errno or -1
    return Operation(began, time.time(), error, PROBE_FILE, 0, len(PROBE_TEXT), "")


def main(kind: str, dir: Path) -> None:
    uploaded, started = 0, time.time()
    for count in itertools.count():
        if kind == "large":
            operation, period = write(dir, "large", uploaded, UPLOAD_PIECE_BYTES), 0.5
            uploaded += 0 if operation.error else UPLOAD_PIECE_BYTES
        elif kind == "small":
            operation, period = write(dir, f"small-{count}", 0, 1 + count * 997 % 8192), 0.1
        else:
            operation, period = probe(dir), 0.1
        print(json.dumps(asdict(operation)), flush=True)
        if operation.began > started + FULL_SPEED_SECS:
            period *= SLOWDOWN[kind]
        time.sleep(max(0, operation.began + period - time.time()))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
