"""What can go wrong. Every class is also an attribute of `tidewire`."""


class Error(Exception):
    """The base of all of Tidewire's exceptions."""


class RefusedError(Error):
    """A call was refused, and has changed nothing."""


class FullError(RefusedError):
    """There is no room now. The same call can work once some work has ended or been dropped."""


class NeverFitsError(RefusedError):
    """The batch is beyond one of the engine's limits."""


class StaleError(RefusedError):
    """The object is closed or gone, or belongs to another engine."""


class ForkedError(StaleError):
    """The object was inherited through a fork, and only the parent process can use it."""


class BusyError(RefusedError):
    """Work that has not ended uses the object."""


class NotConnectedError(RefusedError):
    """The peer is still connecting, or is closing."""


class InvalidError(RefusedError, ValueError):
    """An argument or a setting has a value that it cannot have."""


class OutOfBoundsError(InvalidError):
    """A range does not lie within its region."""


class MissingRightError(InvalidError):
    """The region's owner did not grant the right."""


class DescriptorError(InvalidError):
    """The descriptor is damaged, or is not from this peer."""


class UnusableBufferError(InvalidError, BufferError):
    """The buffer cannot serve, as when it is not contiguous or is read-only."""


class FailedError(Error):
    """Work has ended without success."""


class CancelledError(FailedError):
    """The work was cancelled, and may have been done in part. This is not asyncio's class."""


class DeadlineError(FailedError):
    """The batch's own timeout passed, and it may have been done in part."""


class FenceBrokenError(FailedError):
    """The work took no effect, since work before a fence failed. See `Peer.acknowledge`."""


class IndeterminateError(FailedError):
    """A lane or the peer was lost. The work may have taken effect, or may still."""


class DisconnectedError(FailedError):
    """The peer could no longer be reached."""


class RevokedError(FailedError):
    """The peer revoked this side's access."""


class WrongKeyError(FailedError):
    """The peer has deregistered the region."""


class TimedOutError(Error, TimeoutError):
    """A wait has run out. What it waited for goes on."""


class NotPublishedError(TimedOutError):
    """The peer still had no region of that name when the wait ran out."""


class ConnectError(Error, ConnectionError):
    """The connection could not be made, or has ended."""


class TokenError(ConnectError):
    """The token or the address's secret is missing or wrong."""


class ShutDownError(Error):
    """The engine has been shut down."""


class StillMappedError(Error):
    """A revoked peer is shut out, except from regions that it may have mapped."""


class DriverError(Error):
    """A driver could not be started, or could not register memory."""


class SystemCallError(Error, OSError):
    """A call to the operating system failed."""


class LayoutError(InvalidError):
    """The declarations of a field cannot be served, or two sides' `Tensors` differ."""


class RankError(Error):
    """A call could not end because of other `ranks`, given by the numbers that they joined with."""

    ranks: list[int]


class AbsentError(RankError, TimedOutError):
    """The ranks have not arrived or answered in time."""


class LockTimedOutError(RankError, TimedOutError):
    """The ranks held the lock, or their turn came first. The attempt has left nothing behind."""


class LostError(RankError, DisconnectedError):
    """The rank has ended, or can no longer be reached."""


class DeadHolderError(LostError):
    """The rank is lost, and holds the lock. See `Window.evict`."""
