"""The base of the frozen values that travel to workers."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """It is pickled without what its cached properties have computed."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
