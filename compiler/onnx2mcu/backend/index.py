"""Index arithmetic that prints as a person would write it: no `* 1`, no `+ 0`.

In a template, `index("row") * 3 + 0` prints `row * 3`, and `x.ptr + index("i") * 1` prints the
pointer `+ i`. A string stands for a C expression whose value is known only on the chip.
"""

import re
from dataclasses import dataclass

_ARGUMENTS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def _as_operand(code: str) -> str:
    """In parentheses, unless it binds more tightly than any arithmetic."""
    outside, found = code, 1
    while found:
        outside, found = _ARGUMENTS.subn("", outside)
    return code if re.fullmatch(r"[\w.]*(->[\w.]+)*", outside) else f"({code})"


@dataclass(frozen=True)
class Index:
    """A sum of C expressions, each times a whole number, and a constant."""

    terms: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: "Index | str | int") -> "Index":
        if isinstance(value, Index):
            return value
        if isinstance(value, str) and not re.fullmatch(r"-?\d+", value):
            return Index(((value, 1),))
        return Index((), int(value))

    def __add__(self, other: "Index | str | int") -> "Index":
        other, factors = Index.of(other), dict(self.terms)
        for code, factor in other.terms:
            factors[code] = factors.get(code, 0) + factor
        terms = tuple(term for term in factors.items() if term[1])
        return Index(terms, self.constant + other.constant)

    def __radd__(self, other: str | int) -> "Index":
        return Index.of(other) + self

    def __mul__(self, factor: int) -> "Index":
        terms = tuple((code, own * int(factor)) for code, own in self.terms if factor)
        return Index(terms, self.constant * int(factor))

    __rmul__ = __mul__

    def __sub__(self, other: "Index | str | int") -> "Index":
        return self + Index.of(other) * -1

    def __rsub__(self, other: str | int) -> "Index":
        return Index.of(other) - self

    def __bool__(self) -> bool:
        """False if it is known to be 0."""
        return bool(self.terms or self.constant)

    @property
    def operand(self) -> str:
        """For use beside any other operator."""
        return _as_operand(str(self))

    def __str__(self) -> str:
        if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant:
            return self.terms[0][0]
        parts = [
            (factor, _as_operand(code) + (f" * {abs(factor)}" if abs(factor) != 1 else ""))
            for code, factor in self.terms
        ]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return "-" * (parts[0][0] < 0) + text[3:]
