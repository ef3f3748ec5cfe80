"""Text that came from files, names and error messages."""


def printable(text: str) -> str:
    """The text on one line, with whatever could steer a terminal spelled out as an escape."""
    line = " ".join(text.split())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
