"""These tests are run by `tests/pair/libraries.rs`, which owns the servers and takes orders on standard output."""

import contextlib
import faulthandler
import os
import socket
import threading
import unittest

import zerofs_fast

faulthandler.dump_traceback_later(240, exit=True)


def order(command):
    """Returns the answer once it has been carried out."""
    print(command, flush=True)
    return input()


class Case(unittest.TestCase):
    """Each test has a directory of its own as its root."""

    def setUp(self):
        self.aname = "/" + self.id()
        with zerofs_fast.Client(os.environ["TEST_TARGETS"], uid=0, gid=0) as top:
            top.mkdir(self.aname, 0o777)
        self.fs = self.connect()

    def connect(self, targets=os.environ["TEST_TARGETS"], uid=0, **options):
        return self.enterContext(zerofs_fast.Client(targets, aname=self.aname, uid=uid, gid=uid, **options))


class Relay:
    """A way to the leader that can be cut. It runs on Python threads, so a call that kept the GIL would hang."""

    def __init__(self):
        host, port = order("leader").split(":")
        self.leader = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.lock, self.sockets, self.is_cut = threading.Lock(), [], False
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                with self.lock:
                    if self.is_cut:
                        near.close()
                        continue
                    far = socket.create_connection(self.leader)
                    self.sockets += [near, far]
                for ends in (near, far), (far, near):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def cut(self):
        with self.lock:
            self.is_cut = True
            while self.sockets:
                with self.sockets.pop() as end, contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def heal(self):
        self.is_cut = False
