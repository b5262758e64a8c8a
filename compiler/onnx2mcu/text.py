"""Makes text from a model harmless in the places where it is shown."""

import re

_LONGEST = 200


def printable(text: str) -> str:
    """One line for a terminal, with control characters spelled out."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST])
    return shown + ("..." if len(text) > _LONGEST else "")


def c_comment(text: str) -> str:
    """ASCII that cannot end or open a comment, continue a line or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:;/()\[\]<>=+^'\"#-]", "_", printable(text))


def c_string(text: str) -> str:
    """A C string literal, quotes included, that holds the text in UTF-8."""
    plain = re.compile(r"[A-Za-z0-9 _.,:;/()\[\]<>=+-]")
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in data) + '"'
