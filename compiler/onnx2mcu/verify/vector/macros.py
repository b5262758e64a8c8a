"""What the assembler macros of both vector units are made of."""

from collections.abc import Mapping, Sequence


def steps(unit: int, bits: int) -> range:
    """The multiples of `unit` that a signed field of `bits` bits holds."""
    return range(-unit << (bits - 1), unit << (bits - 1), unit)


class Macro:
    """The checks of one instruction's operands, and their `values` as assembler expressions."""

    def __init__(self, name: str, operands: str) -> None:
        self.name, self.operands = name, operands.split()
        self.values: dict[str, str] = {}
        self.lines = [f".macro {name} " + ", ".join(f"{word}:req" for word in self.operands)]

    def immediates(self, ranges: Mapping[str, int | range]) -> None:
        """An int is a value that the instruction implies."""
        for operand, allowed in ranges.items():
            if isinstance(allowed, int):
                self.values[operand] = str(allowed)
                continue
            low, high, value = allowed[0], allowed[-1], f"(\\{operand})"
            self.values[operand] = value
            self._refuse(
                f".if ({value} < {low}) || ({value} > {high}) || ({value} & {allowed.step - 1})",
                f"the immediate must lie in {low}..{high}, in steps of {allowed.step}",
            )

    def registers(self, prefix: str, choices: Mapping[str, str]) -> None:
        """An operand's first letter is its class, whose members are symbols after `prefix`."""
        for operand in self.operands:
            if choice := choices.get(operand[0]):
                self.values[operand] = f"{prefix}_{operand[0]}_\\{operand}"
                self._refuse(f".ifndef {self.values[operand]}", f"\\{operand} is not in {choice}")

    def distinct(self, names: str) -> None:
        written = self._present(names)
        if len(written) == 2:
            self._refuse(f".if {written[0]} == {written[1]}", "writes one register twice")

    def register_set(self, names: str, others: int = 0) -> str:
        return " | ".join([str(others), *(f"(1 << {value})" for value in self._present(names))])

    def closed(self, body: Sequence[str]) -> list[str]:
        return [*self.lines, *body, ".endm"]

    def _present(self, names: str) -> list[str]:
        return [self.values[name] for name in names.split() if name in self.operands]

    def _refuse(self, condition: str, message: str) -> None:
        self.lines += [condition, f'.error "{self.name}: {message}"', ".exitm", ".endif"]
