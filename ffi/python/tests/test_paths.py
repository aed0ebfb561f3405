import array
import ctypes
import errno
import os
import pathlib
import random
import socket
import stat

from support import Case

import zerofs_fast


class Paths(Case):
    def test_contents_of_any_size_come_back(self):
        narrow = self.connect(msize=8192)
        for size in 0, 1, 4096, 256 << 10, (256 << 10) + 1, 5_000_001:
            data = random.randbytes(size)
            self.assertEqual(self.fs.write_bytes("f", data), size)
            for fs in [self.fs, narrow] if size < 1 << 20 else [self.fs]:
                self.assertTrue(fs.read_bytes(pathlib.PurePath("/f")) == data)
                with fs.open("f", "rb", 0) as file:
                    self.assertTrue(file.pread(1 << 60, 1) == data[1:])
                    self.assertTrue(file.pread(300_000, 7) == data[7:300_007])
                    self.assertTrue(file.read() == data)

    def test_any_buffer_is_written_and_a_wrong_one_does_no_harm(self):
        for data in bytearray(b"ab"), array.array("I", [1, 2]), ctypes.c_int(7), memoryview(b"abc")[1:]:
            self.fs.write_bytes("f", data)
            self.assertEqual(self.fs.read_bytes("f"), bytes(data))
        self.assertRaises(TypeError, self.fs.write_bytes, "f", "text")
        self.assertRaises(BufferError, self.fs.write_bytes, "f", memoryview(b"abcd")[::2])
        self.assertRaises(UnicodeEncodeError, self.fs.write_text, "f", "é", "ascii")
        self.assertRaises(LookupError, self.fs.open, "f", "w", encoding="utf-9")
        self.assertEqual(self.fs.read_text("f"), "bc")
        self.assertEqual((self.fs.write_text("f", "é\r\n", "utf-16"), self.fs.read_text("f", "utf-16")), (3, "é\n"))

    def test_names(self):
        fs, odd = self.fs, os.fsdecode(b"\xff")
        fs.makedirs("a/b/c")
        fs.makedirs("a/b/c", exist_ok=True)
        fs.write_bytes("a/f", b"1")
        fs.write_bytes("a/g", b"2")
        fs.exchange("a/f", "a/g")
        fs.rename("a/g", "a/" + odd)
        fs.link("a/f", "a/hard")
        fs.symlink("b", "a/soft")
        fs.fsync("a")
        self.assertEqual((fs.read_bytes("a/hard"), fs.stat("a/f").st_nlink, fs.readlink("a/soft")), (b"2", 2, "b"))
        self.assertEqual(sorted(fs.listdir("a")), ["b", "f", "hard", "soft", odd])
        entries = {entry.name: entry for entry in fs.scandir("a")}
        soft = entries["soft"]
        self.assertEqual((soft.is_symlink(), soft.is_dir(), soft.is_dir(follow_symlinks=False)), (True, True, False))
        self.assertEqual((entries[odd].stat(), fs.read_bytes(entries[odd])), (fs.stat("a/" + odd), b"1"))
        fs.rmdir("a/soft/c")
        fs.unlink("a/f")
        self.assertEqual([fs.exists(path) for path in ("a/b", "a/b/c", "a/f", "a/hard/x")], [True, False, False, False])

    def test_attributes(self):
        fs = self.fs
        fs.write_bytes("f", b"")
        fs.truncate("f", 9)
        fs.chown("f", 5, 6)
        fs.chown("f", -1, 7)
        fs.chmod("f", 0o640)
        fs.utime("f", ns=(-1, 1_500_000_000))
        found = fs.stat("f")
        self.assertEqual((found.st_mode, found.st_uid, found.st_gid, found.st_size), (stat.S_IFREG | 0o640, 5, 7, 9))
        self.assertEqual((found.st_atime_ns, found.st_mtime, found[stat.ST_MTIME], found.st_rdev), (-1, 1.5, 1, 0))
        fs.utime("f", (1, 2.25))
        self.assertEqual(fs.stat("f").st_mtime_ns, 2_250_000_000)
        fs.setxattr("f", "user.a", b"1", os.XATTR_CREATE)
        self.assertRaises(FileExistsError, fs.setxattr, "f", "user.a", b"2", os.XATTR_CREATE)
        self.assertEqual((fs.listxattr("f"), fs.getxattr("f", "user.a")), (["user.a"], b"1"))
        fs.removexattr("f", "user.a")
        self.assertEqual((fs.listxattr("f"), fs.statvfs().f_namemax), ([], 255))

    def test_errors_are_those_of_os(self):
        fs = self.fs
        fs.makedirs("d/e")
        fs.open("f", "x", permissions=0o600).close()
        for kind, code, call, paths in [
            (FileNotFoundError, errno.ENOENT, fs.read_bytes, ["none"]),
            (FileExistsError, errno.EEXIST, fs.makedirs, ["d/e"]),
            (FileExistsError, errno.EEXIST, lambda *names: fs.rename(*names, replace=False), ["f", "d"]),
            (IsADirectoryError, errno.EISDIR, fs.open, ["d"]),
            (IsADirectoryError, errno.EISDIR, fs.read_bytes, ["d"]),
            (NotADirectoryError, errno.ENOTDIR, fs.listdir, ["f"]),
            (PermissionError, errno.EACCES, self.connect(uid=1000).read_bytes, ["f"]),
            (OSError, errno.ENOTEMPTY, fs.rmdir, ["d"]),
            (OSError, errno.EINVAL, fs.mkdir, ["a\0b"]),
        ]:
            with self.subTest(call), self.assertRaises(OSError) as caught:
                call(*paths)
            error = caught.exception
            self.assertEqual((type(error), error.errno, error.strerror), (kind, code, os.strerror(code)))
            self.assertEqual([error.filename, error.filename2], [*paths, None][:2])
        fs.close()
        self.assertRaisesRegex(OSError, "has been closed", fs.exists, "f")

    def test_a_failure_to_connect_names_its_cause(self):
        self.assertRaisesRegex(ValueError, "port", zerofs_fast.Client, "127.0.0.1:x")
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            target = f"127.0.0.1:{deaf.getsockname()[1]}"
            self.assertRaisesRegex(ValueError, "both uid and gid", zerofs_fast.Client, target, uid=1)
            self.assertRaisesRegex(ValueError, "connect_timeout", zerofs_fast.Client, target, connect_timeout=-1)
            self.assertRaisesRegex(ConnectionRefusedError, target, zerofs_fast.Client, [target])
