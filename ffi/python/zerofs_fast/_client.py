"""The client: what the native session has, and what is built from that."""

from __future__ import annotations

import errno
import io
import os
import posixpath
import stat
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from ._files import BufferedFile, RawFile, TextFile, open_file
from ._native import Session

if TYPE_CHECKING:
    from _typeshed import OpenBinaryMode, OpenTextMode, StrPath


class Client(Session):
    """A session with whichever of some servers leads. Threads may share it; a forked child must make its own.

    Each target is HOST[:PORT] or unix:PATH; give a list, or separate them by commas. `aname` is the directory that is
    to be the root. `uid` and `gid` default to the process's. `connect_timeout` is in seconds, and limits only the first
    connection: later calls wait through any outage. Methods behave like their namesakes in `os` and `pathlib`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @overload
    def open(
        self,
        path: StrPath,
        mode: OpenTextMode = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int = 0o644,
    ) -> TextFile: ...
    @overload
    def open(  # type: ignore[overload-overlap]
        self, path: StrPath, mode: OpenBinaryMode, buffering: Literal[0], *, permissions: int = 0o644
    ) -> RawFile: ...
    @overload
    def open(
        self, path: StrPath, mode: OpenBinaryMode, buffering: int = -1, *, permissions: int = 0o644
    ) -> BufferedFile: ...
    @overload
    def open(
        self,
        path: StrPath,
        mode: str,
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int = 0o644,
    ) -> Any: ...
    def open(
        self,
        path: StrPath,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int = 0o644,
    ) -> Any:
        """Like the built-in `open`. A file that is created gets `permissions`, with no umask."""
        return open_file(self, path, mode, buffering, encoding, errors, newline, permissions)

    def read_text(self, path: StrPath, encoding: str | None = None, errors: str | None = None) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes(path)), encoding, errors).read()

    def write_text(self, path: StrPath, data: str, encoding: str | None = None, errors: str | None = None) -> int:
        """The file is left alone if `data` cannot be encoded."""
        encoded = io.BytesIO()
        text = io.TextIOWrapper(encoded, encoding, errors, write_through=True)
        count = text.write(data)
        self.write_bytes(path, encoded.getvalue())
        return count

    def lstat(self, path: StrPath) -> os.stat_result:
        return self.stat(path, follow_symlinks=False)

    def _is(self, path: StrPath, is_kind: Callable[[int], bool], follow_symlinks: bool = True) -> bool:
        try:
            return is_kind(self.stat(path, follow_symlinks=follow_symlinks).st_mode)
        except OSError as error:
            # Any other error says nothing of whether the path exists.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise

    def exists(self, path: StrPath) -> bool:
        return self._is(path, lambda _: True)

    def is_dir(self, path: StrPath) -> bool:
        return self._is(path, stat.S_ISDIR)

    def is_file(self, path: StrPath) -> bool:
        return self._is(path, stat.S_ISREG)

    def is_symlink(self, path: StrPath) -> bool:
        return self._is(path, stat.S_ISLNK, follow_symlinks=False)

    def scandir(self, path: StrPath = "/") -> list[DirEntry]:
        """The entries with their attributes, which come with the listing."""
        return [DirEntry(self, path, name, attributes) for name, attributes in self._entries(path)]

    def utime(
        self,
        path: StrPath,
        times: tuple[float, float] | None = None,
        *,
        ns: tuple[int, int] | None = None,
        follow_symlinks: bool = True,
    ) -> None:
        if times is not None:
            if ns is not None:
                raise ValueError("give either 'times' or 'ns', not both")
            atime, mtime = (int(time // 1) * 10**9 + int(time % 1 * 1e9) for time in times)
            ns = (atime, mtime)
        self._utime(path, ns, follow_symlinks)


class DirEntry:
    """Like `os.DirEntry`. Only following a symbolic link asks the server."""

    __slots__ = ("_attributes", "_client", "name", "path")

    def __init__(self, client: Client, directory: StrPath, name: str, attributes: os.stat_result) -> None:
        self.name = name
        self.path = posixpath.join(directory, name)
        self._client = client
        self._attributes = attributes

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def __fspath__(self) -> str:
        return self.path

    def inode(self) -> int:
        return self._attributes.st_ino

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._client.stat(self.path) if follow_symlinks and self.is_symlink() else self._attributes

    def _is(self, is_kind: Callable[[int], bool], follow_symlinks: bool) -> bool:
        if follow_symlinks and self.is_symlink():
            return self._client._is(self.path, is_kind)
        return is_kind(self._attributes.st_mode)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._attributes.st_mode)
