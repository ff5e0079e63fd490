"""The base of every error that is the user's to fix."""


class EcholessError(Exception):
    """A failure whose message says it all: the command line prints only that, and exits with `exit_code`."""

    exit_code = 1


class UsageError(EcholessError):
    """A command was given something it cannot work on."""

    exit_code = 2
