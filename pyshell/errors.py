"""Every error says whose fault it is."""


class PyshellError(Exception):
    """The base of all our errors."""


class UsageError(PyshellError):
    """A mistake in the user's code, topology or command."""


class ProtocolError(PyshellError):
    """Input from the host that is not multilang."""


class StormWentAwayError(PyshellError):
    """The host has closed its end of a pipe."""


class DRPCError(PyshellError):
    """A DRPC call gave no result.

    Attributes:
        reason: "failed" in the topology, "timeout", "denied" by the server, "lost" with the connection,
            or "unreachable". Only after "unreachable" and "denied" is it certain that no bolt saw the call.
    """

    def __init__(self, message: str, reason: str = "failed") -> None:
        super().__init__(message)
        self.reason = reason


class StoreError(PyshellError):
    """The store of state cannot be reached, or refuses a read or a write."""


class FailTuple(Exception):
    """Raise in a bolt to fail the input with no error report."""
