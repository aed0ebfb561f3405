"""File objects: one raw file, under the standard library's own buffering and decoding."""

from __future__ import annotations

import errno
import io
import operator
import os
import threading
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrPath, WriteableBuffer

    from ._native import Handle, Session

# Each fill or flush costs a round trip, which io's default of 8 KiB would not repay.
_BUFFER_SIZE = 256 << 10
_MAX_OFFSET = 2**63 - 1


def _offset(value: int) -> int:
    if not 0 <= operator.index(value) <= _MAX_OFFSET:
        raise OSError(errno.EINVAL, "the offset is negative or too large")
    return operator.index(value)


class _Descriptor:
    """What `os` and `fcntl` would do with a descriptor, which these files lack. Each call first flushes."""

    if TYPE_CHECKING:

        def flush(self) -> None: ...

    def _handle(self) -> Handle:
        raise NotImplementedError

    def _flushed(self) -> Handle:
        self.flush()
        return self._handle()

    def fsync(self) -> None:
        """Make all that has been written durable, or raise WritesLostError."""
        self._flushed().sync()

    def stat(self) -> os.stat_result:
        return self._flushed().stat()

    def flock(self, operation: int) -> None:
        """Like `fcntl.flock`."""
        self._flushed().flock(operation)

    def lockf(self, cmd: int, len: int = 0, start: int = 0) -> None:
        """Like `fcntl.lockf`, but the lock belongs to this file object and not to the process."""
        self._flushed().lockf(cmd, len, start)


class RawFile(io.RawIOBase, _Descriptor):
    """Like `io.FileIO`. A write is never short, and a read only at the end of the file."""

    def __init__(self, handle: Handle, name: StrPath, mode: str) -> None:
        self._native = handle
        self.name = os.fspath(name)
        kind = next(letter for letter in "rwxa" if letter in mode)
        self.mode = kind + ("b+" if "+" in mode else "b")
        self._reads = kind == "r" or "+" in mode
        self._writes = kind != "r" or "+" in mode
        self._appends = kind == "a"
        # Reentrant, because signal handlers run during a call.
        self._position_lock = threading.RLock()
        self._position = handle.stat().st_size if self._appends else 0

    def __repr__(self) -> str:
        return f"<zerofs_fast.RawFile name={self.name!r} mode={self.mode!r}>"

    def _handle(self) -> Handle:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._native

    def _reader(self) -> Handle:
        if not self.readable():
            raise io.UnsupportedOperation("File not open for reading")
        return self._native

    def _writer(self) -> Handle:
        if not self.writable():
            raise io.UnsupportedOperation("File not open for writing")
        return self._native

    def readable(self) -> bool:
        self._handle()
        return self._reads

    def writable(self) -> bool:
        self._handle()
        return self._writes

    def seekable(self) -> bool:
        self._handle()
        return True

    def pread(self, size: int, offset: int) -> bytes:
        """Like `os.pread`. Threads that use it do not wait for each other."""
        return self._reader().read(_offset(offset), _offset(size))

    def pwrite(self, data: ReadableBuffer, offset: int) -> int:
        """Like `os.pwrite`, and at `offset` even in append mode."""
        return self._writer().write(_offset(offset), data)

    def read(self, size: int | None = -1, /) -> bytes:
        with self._position_lock:
            data = self._reader().read(self._position, _MAX_OFFSET if size is None or size < 0 else size)
            self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        with self._position_lock:
            count = self._reader().read_into(self._position, buffer)
            self._position += count
        return count

    def write(self, data: ReadableBuffer, /) -> int:
        handle = self._writer()
        with self._position_lock:
            offset = handle.stat().st_size if self._appends else self._position
            count = handle.write(offset, data)
            self._position = offset + count
        return count

    def tell(self) -> int:
        self._handle()
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        handle = self._handle()
        with self._position_lock:
            match whence:
                case os.SEEK_SET:
                    position = offset
                case os.SEEK_CUR:
                    position = self._position + offset
                case os.SEEK_END:
                    position = handle.stat().st_size + offset
                case os.SEEK_DATA:
                    position = handle.seek_data(_offset(offset))
                case os.SEEK_HOLE:
                    position = handle.seek_hole(_offset(offset))
                case _:
                    raise OSError(errno.EINVAL, "whence is not a SEEK_ constant")
            self._position = _offset(position)
            return self._position

    def truncate(self, size: int | None = None, /) -> int:
        size = self._position if size is None else _offset(size)
        self._writer().truncate(size)
        return size

    def close(self) -> None:
        """Release the file's locks. It does not sync."""
        super().close()
        self._native.close()


class _Buffered(_Descriptor):
    raw: RawFile

    def _handle(self) -> Handle:
        return self.raw._handle()


class BufferedReader(io.BufferedReader, _Buffered):
    raw: RawFile


class BufferedWriter(io.BufferedWriter, _Buffered):
    raw: RawFile


class BufferedRandom(io.BufferedRandom, _Buffered):
    raw: RawFile


BufferedFile: TypeAlias = BufferedReader | BufferedWriter | BufferedRandom


class TextFile(io.TextIOWrapper, _Descriptor):
    mode: str
    buffer: BufferedFile

    def _handle(self) -> Handle:
        return self.buffer._handle()


def _check(mode: str, buffering: int, encoding: str | None, errors: str | None, newline: str | None) -> None:
    letters = set(mode)
    if len(letters) != len(mode) or letters - set("rwxabt+") or len(letters & set("rwxa")) != 1 or letters >= set("bt"):
        raise ValueError(f"invalid mode: {mode!r}")
    if operator.index(buffering) == 0 and "b" not in mode:
        raise ValueError("can't have unbuffered text I/O")
    if "b" not in mode:
        # A misspelt encoding must be found before the file is truncated.
        io.TextIOWrapper(io.BytesIO(), encoding, errors, newline)
    elif (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode doesn't take an encoding, errors or newline argument")


def open_file(
    session: Session,
    path: StrPath,
    mode: str,
    buffering: int,
    encoding: str | None,
    errors: str | None,
    newline: str | None,
    permissions: int,
) -> RawFile | BufferedFile | TextFile:
    _check(mode, buffering, encoding, errors, newline)
    raw = RawFile(session._open(path, mode, permissions), path, mode)
    if buffering == 0:
        return raw
    layer = BufferedRandom if "+" in mode else BufferedReader if "r" in mode else BufferedWriter
    buffered = layer(raw, buffering if buffering > 1 else _BUFFER_SIZE)
    if "b" in mode:
        return buffered
    text = TextFile(buffered, encoding, errors, newline, line_buffering=buffering == 1)
    text.mode = mode
    return text
