"""Series with their own times. A value is 100 times its series' number, and the hour."""

HOURS = {"007": [0, 1, 2, 3, 4, 5, 6, 7], "02": [2, 3, 4, 6, 7, 8, 9], "10": [5, 6, 7]}


def plain_windows(size, hours=HOURS):
    return sorted(
        [100 * int(basin) + start + n for n in range(size)]
        for basin, own in hours.items()
        for start in own
        if all(start + n in own for n in range(size))
    )


def values(split, key="q"):
    return sorted(example[key].tolist() for example in split)
