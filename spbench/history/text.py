"""Text that came from files, names and error messages."""


def printable(text: str) -> str:
    """The text on one line, with whatever could steer a terminal spelled out as an escape."""
    line = " ".join(text.split())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def spelled_out(text: str) -> str:
    """With escapes that both TOML and a regular expression read back as the same characters."""
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
