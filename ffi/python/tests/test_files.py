import fcntl
import io
import itertools
import os
import pathlib
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor

from support import Case


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (OSError, ValueError, TypeError) as error:
        return type(error)


class Files(Case):
    def test_every_mode_behaves_like_a_local_file(self):
        local = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        rng = random.Random(1)
        layers = [("b", 0), ("b", 5), ("b", -1), ("", 1), ("t", -1)]
        for kind, plus, (form, buffering), exists in itertools.product("rwxa", ["", "+"], layers, [False, True]):
            mode = kind + plus + form
            name = f"{mode}{buffering}{exists}"
            if exists:
                (local / name).write_bytes(b"one\r\ntwo\nthree")
                self.fs.write_bytes(name, b"one\r\ntwo\nthree")
            theirs, ours = outcome(open, local / name, mode, buffering), outcome(self.fs.open, name, mode, buffering)
            if isinstance(theirs, type):
                self.assertIs(ours, theirs, name)
                continue
            data = b"ab\ncdefg" if form == "b" else "ab\ncdefg"
            steps = [("write", data), ("write", data[:0]), ("read",), ("read", 3), ("read", 0), ("readline",)]
            steps += [("seek", 2), ("seek", -1), ("seek", 30), ("seek", 0, 2), ("seek", -2, 1), ("tell",), ("flush",)]
            steps += [("truncate", 4), ("truncate",), ("readable",), ("writable",), ("seekable",), ("isatty",)]
            for method, *arguments in [*rng.choices(steps, k=30), ("close",), *steps, ("close",)]:
                results = [outcome(getattr(file, method), *arguments) for file in (ours, theirs)]
                self.assertEqual(*results, f"{name}: {method}{arguments}")
            self.assertEqual(self.fs.read_bytes(name), (local / name).read_bytes(), name)

    def test_bad_arguments_create_nothing(self):
        for arguments in (
            [""],
            ["rw"],
            ["ww"],
            ["wbt"],
            ["wz"],
            ["w", 0],
            ["wb", -1, "utf-8"],
            ["w", -1, None, None, "x"],
        ):
            self.assertRaises(ValueError, self.fs.open, "f", *arguments)
        self.assertEqual(self.fs.listdir(), [])

    def test_text_and_the_calls_that_would_need_a_descriptor(self):
        with self.fs.open("f", "w", encoding="ascii", errors="replace", newline="\r\n") as file:
            print("é", file=file)
            file.fsync()
            self.assertEqual((self.fs.read_bytes("f"), file.stat().st_size), (b"?\r\n", 3))
            self.assertEqual((file.name, file.mode), ("f", "w"))
            self.assertRaises(io.UnsupportedOperation, file.fileno)
        self.assertRaises(ValueError, file.fsync)

    def test_a_file_that_is_forgotten_is_flushed_and_outlives_its_client(self):
        self.fs.open("f", "w").write("kept")
        self.assertEqual(type(self.fs)(os.environ["TEST_TARGETS"], aname=self.aname).open("f").read(), "kept")

    def test_holes_and_buffers(self):
        with self.fs.open("f", "w+b", 0) as file:
            file.pwrite(b"x", 1 << 20)
            self.assertEqual((file.seek(0, os.SEEK_HOLE), file.seek(0, os.SEEK_DATA)), (0, 1 << 20))
            buffer = bytearray(b"...")
            self.assertRaises(TypeError, file.readinto, b"...")
            self.assertEqual((file.readinto(buffer), buffer), (1, b"x.."))

    def test_locks_keep_threads_and_clients_apart(self):
        def count(fs):
            with fs.open("counter", "r+") as file:
                for _ in range(20):
                    file.flock(fcntl.LOCK_EX)
                    file.seek(0)
                    value = int(file.read())
                    file.seek(0)
                    file.write(str(value + 1))
                    file.flock(fcntl.LOCK_UN)

        self.fs.write_text("counter", "0")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, [self.fs, self.connect()] * 2))
        self.assertEqual(self.fs.read_text("counter"), "80")

    def test_ranges_are_locked_until_the_file_is_closed(self):
        with self.connect().open("f", "w") as other:
            with self.fs.open("f", "w") as file:
                file.lockf(fcntl.LOCK_EX, 10, 5)
                self.assertRaises(BlockingIOError, other.lockf, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 14)
                other.lockf(fcntl.LOCK_EX | fcntl.LOCK_NB, 0, 15)
                self.assertRaises(ValueError, file.lockf, fcntl.LOCK_EX, -1)
            other.lockf(fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_threads_share_a_position(self):
        with self.fs.open("f", "wb", 0) as file, ThreadPoolExecutor(4) as pool:
            list(pool.map(file.write, [bytes([byte]) for byte in range(200)]))
        self.assertEqual(sorted(self.fs.read_bytes("f")), list(range(200)))
