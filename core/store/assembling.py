"""Puts together what the examples take from a joined source, wherever its steps are."""

from collections.abc import Callable

import numpy as np

from shardmill.arithmetic.alignment import blended
from shardmill.arithmetic.links import Link
from shardmill.arithmetic.runs import Ints
from shardmill.store.records import Arrays
from shardmill.store.schema import ISSUED, Offsets, Schema, are_rows

# From variables, and each example's series, rows and box, to `[examples, rows, ...]` of each.
Take = Callable[[list[str], Ints, Ints, Ints], Arrays]


class Assembly:
    """`features` are all the keys that the window has of this source, as those decide the run."""

    def __init__(self, name: str, link: Link, features: Schema) -> None:
        assert link.alignment is not None
        self._name, self._link, self._alignment = name, link, link.alignment
        groups: dict[tuple[bool, Offsets], Schema] = {}
        for key, feature in features.items():
            groups.setdefault((are_rows(feature.offsets), feature.offsets or ()), {})[key] = feature
        self._wanted, self._groups = [np.array(x) for _, x in groups], list(groups.values())

    def used(self, rows: Ints) -> Ints:
        """The source's rows that the examples at these rows draw on."""
        return self._alignment.used(rows, self._wanted, self._alignment.runs(rows, self._wanted))

    def arrays(
        self,
        take: Take,
        series: Ints,
        rows: Ints,
        patches: Ints,
        is_wanted: Callable[[str], bool] = bool,
        clears: bool = True,
    ) -> Arrays:
        """Unless it `clears` a patch's padding, that repeats the last real cells."""
        link, alignment, found = self._link, self._alignment, {}
        distinct, inverse = np.unique(rows, return_inverse=True)
        if (runs := alignment.runs(distinct, self._wanted)) is not None:
            runs = runs[inverse]
            found[ISSUED + self._name] = alignment.issue_times(runs)
        own, boxes = link.series[series], link.box_of(series, patches)
        for offsets, group in zip(self._wanted, self._groups, strict=True):
            if not (features := {key: x for key, x in group.items() if is_wanted(key)}):
                continue
            names = list(dict.fromkeys(str(each.variable) for each in features.values()))
            answers = alignment.answers(rows, offsets, runs)
            values = take(names, own, answers.low, boxes)
            if answers.weight is not None:
                later = take(names, own, answers.high, boxes) if answers.weight.any() else values
                values = {x: blended(values[x], later[x], answers.weight) for x in names}
            taken = set()
            for key, feature in features.items():  # no two keys share memory
                name = str(feature.variable)
                found[key] = values[name].copy() if name in taken else values[name]
                taken.add(name)
                if clears:
                    link.boxes.clear_padding(found[key], list(feature.dims), boxes)
        return found
