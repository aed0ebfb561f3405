"""A client for zerofs-fast and ZeroFS that follows the leader through failovers.

with zerofs_fast.Client("10.0.0.1:5564,10.0.0.2:5564") as fs:
    with fs.open("/hello.txt", "w") as file:
        file.write("hello\\n")
        file.fsync()
"""

from ._client import Client, DirEntry
from ._errors import LockLostError, OutcomeUnknownError, StaleHandleError, WritesLostError
from ._files import BufferedRandom, BufferedReader, BufferedWriter, RawFile, TextFile

__all__ = [
    "BufferedRandom",
    "BufferedReader",
    "BufferedWriter",
    "Client",
    "DirEntry",
    "LockLostError",
    "OutcomeUnknownError",
    "RawFile",
    "StaleHandleError",
    "TextFile",
    "WritesLostError",
]
