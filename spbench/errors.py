"""The error that a command shows without a traceback."""


class Refused(ValueError):
    """An argument, setting or file cannot be used. The message gives the cause and the way out.

    Any other ValueError that reaches a command is a bug, and is shown as one.
    """
