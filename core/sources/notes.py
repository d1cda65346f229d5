"""What opening a source has to say."""

import dataclasses
from collections import Counter


@dataclasses.dataclass
class Notes:
    warnings: list[str] = dataclasses.field(default_factory=list)
    steps_left_out: Counter[str] = dataclasses.field(default_factory=Counter)
    variables_left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # and why
    time: str = ""  # where it was found

    def leave_out(self, name: object, why: str, warns: bool = True) -> None:
        self.variables_left_out[str(name)] = why
        self.warnings += [f"`{name}` is left out, because {why}."] * warns

    def add(self, other: "Notes") -> None:
        self.warnings += other.warnings
        self.steps_left_out.update(other.steps_left_out)
        self.variables_left_out |= other.variables_left_out
