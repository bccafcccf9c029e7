"""Every error says whose fault it is."""


class PyshellError(Exception):
    """The base of all our errors."""


class UsageError(PyshellError):
    """A mistake in the user's code, topology or command."""


class ProtocolError(PyshellError):
    """Input from the host that is not multilang."""


class StormWentAwayError(PyshellError):
    """The host has closed its end of a pipe."""


class FailTuple(Exception):
    """Raise in a bolt to fail the input with no error report."""
