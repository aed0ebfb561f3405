"""What can happen to a client and not to a local file. All other errors are Python's own."""


class StaleHandleError(OSError):
    """ESTALE: an open file could not be restored after an outage. Open it again."""


class LockLostError(StaleHandleError):
    """ESTALE: a lock was lost in an outage, and somebody else may have had it since. Open the file again."""


class WritesLostError(OSError):
    """ESTALE from a sync: the server has crashed, and may have lost unsynced changes. Make them again."""


class OutcomeUnknownError(OSError):
    """EIO: no server has answered for 120 s, so it is unknown whether a change took effect."""
