"""How long a classic NetCDF file must be. The NetCDF library reads zeros past the end."""

import math
from typing import IO

_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by the number of a type


def required_size(file: IO[bytes]) -> int:
    """The end of the last value that the header lists."""
    version = file.read(4)[3]
    width = 8 if version == 5 else 4

    def number(size: int = width) -> int:
        if len(content := file.read(size)) < size:
            raise EOFError("it is cut short")
        return int.from_bytes(content)

    def skip(size: int) -> None:
        file.seek(size + -size % 4, 1)

    def listed() -> range:
        number(4)  # the list's tag
        return range(number())

    def skip_attributes() -> None:
        for _ in listed():
            skip(number())
            skip(_SIZES[number(4)] * number())

    records, lengths = number(), []
    for _ in listed():
        skip(number())
        lengths.append(number())
    skip_attributes()
    ends, per_record = [0], []
    for _ in listed():
        skip(number())
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _SIZES[number(4)] * math.prod(filter(None, shape))
        number()  # the size again, unless it is too large for this field
        end = number(4 if version == 1 else 8) + size
        if shape[:1] == [0]:
            per_record.append((size, end))
        else:
            ends.append(end)
    # A record's variables are padded to four bytes, unless there is only one.
    record = sum(size + -size % 4 * (len(per_record) > 1) for size, _ in per_record)
    if 0 < records < 256**width - 1:  # which stands for a count that is not known
        ends += [end + (records - 1) * record for _, end in per_record]
    return max(ends)
