import errno
import fcntl
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

from support import Case, Relay, order

import zerofs_fast


class Outages(Case):
    def interrupt_soon(self, number=signal.SIGINT):
        timer = threading.Timer(0.2, os.kill, [os.getpid(), number])
        self.addCleanup(timer.join)
        timer.start()

    def test_files_and_locks_survive_a_failover(self):
        written, has_begun, is_over = [], threading.Event(), threading.Event()

        def append():
            while not is_over.wait(0.002):
                written.append(f"{len(written)}\n")
                file.write(written[-1])
                self.fs.mkdir(f"d{len(written)}")
                has_begun.set()

        with self.fs.open("log", "a", 1) as file, ThreadPoolExecutor() as pool:
            file.flock(fcntl.LOCK_EX)
            appending = pool.submit(append)
            has_begun.wait(60)
            order("fail over")
            is_over.set()
            appending.result()
            file.fsync()
            with self.connect().open("log", "r+") as other:
                self.assertEqual(list(other), written)
                self.assertRaises(BlockingIOError, other.flock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.assertEqual(len(self.fs.listdir()), len(written) + 1)

    def test_a_signal_ends_a_wait_with_the_exception_of_its_handler(self):
        def expire(*_):
            raise deadline

        deadline = RuntimeError("out of time")
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, expire))
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        relay = self.enterContext(Relay())
        fs = self.connect(relay.address)
        file = fs.open("f", "wb", 0)
        file.flock(fcntl.LOCK_EX)
        with self.fs.open("f", "w") as other, self.assertRaises(KeyboardInterrupt):
            self.interrupt_soon()
            other.flock(fcntl.LOCK_EX)
        relay.cut()
        for call in (
            lambda: fs.makedirs("a/b", exist_ok=True),
            lambda: file.write(bytes(1 << 20)),
            file.close,
            lambda: self.connect(relay.address, connect_timeout=1000),
        ):
            with self.assertRaises(RuntimeError) as caught:
                self.interrupt_soon(signal.SIGUSR1)
                call()
            self.assertIs(caught.exception, deadline)
        relay.heal()
        self.assertEqual(fs.listdir(), ["f"])

    def test_dropping_a_locked_file_lets_other_threads_run(self):
        fs = self.connect(self.enterContext(Relay()).address)
        for make in lambda: fs.open("f", "w"), lambda: fs._open("f", "w", 0o644):
            make().flock(fcntl.LOCK_EX)
            with self.fs.open("f", "w") as other:
                other.flock(fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_closing_the_client_ends_a_wait(self):
        relay = self.enterContext(Relay())
        fs = self.connect(relay.address)
        relay.cut()
        threading.Timer(0.1, fs.close).start()
        self.assertRaisesRegex(OSError, "has been closed", fs.listdir)

    def test_a_lost_lock_and_a_lost_file_are_reported(self):
        relay = self.enterContext(Relay())
        fs = self.connect(relay.address, uid=1000)
        locked, forbidden = fs.open("locked", "wb", 0), fs.open("forbidden", "wb", 0)
        locked.flock(fcntl.LOCK_EX)
        relay.cut()
        self.fs.chown("forbidden", 0, 0)
        with self.fs.open("locked", "w") as thief:
            thief.flock(fcntl.LOCK_EX)
            relay.heal()
            for file, kind in (locked, zerofs_fast.LockLostError), (forbidden, zerofs_fast.StaleHandleError):
                with file, self.assertRaises(kind) as caught:
                    file.write(b"late")
                error = caught.exception
                self.assertEqual((type(error), error.errno, error.filename), (kind, errno.ESTALE, file.name))
                self.assertEqual(self.fs.read_bytes(file.name), b"")

    def test_a_crash_of_a_single_server_is_reported_by_fsync(self):
        with zerofs_fast.Client(order("restart single"), uid=0, gid=0) as fs, fs.open("f", "wb", 0) as file:
            fs.sync()
            file.write(b"unsynced")
            order("restart single")
            self.assertRaises(zerofs_fast.WritesLostError, file.fsync)

    def test_a_forked_child_is_refused_and_leaves_the_parent_alone(self):
        with self.fs.open("f", "wb", 0) as file:
            file.flock(fcntl.LOCK_EX)
            if (child := os.fork()) == 0:
                try:
                    self.assertRaisesRegex(OSError, "fork", self.fs.listdir)
                    self.assertRaisesRegex(OSError, "fork", file.write, b"child")
                    file.close()
                    self.fs.close()
                    self.assertRaises(
                        BlockingIOError, self.connect().open("f", "a").flock, fcntl.LOCK_EX | fcntl.LOCK_NB
                    )
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            file.write(b"parent")
        self.assertEqual(self.fs.read_bytes("f"), b"parent")
