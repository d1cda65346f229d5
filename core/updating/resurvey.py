"""Carries what the last survey found of missing values into the next plan."""

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.planning.missing import Holes, Known
from shardmill.planning.plan import Plan
from shardmill.sources.catalog import Catalog
from shardmill.sources.digests import checksum, of_times, rows_of
from shardmill.store.history import Digest, History, Survey


def known_of(history: History, checked: dict[Digest, Digest | None], plan: Plan) -> Known:
    """The permanent mask, and the holes in the rows that are as they were."""
    masks = {
        (x.variable, x.patch): (x.cells, np.frombuffer(x.bits, np.uint8)) for x in history.masks
    }
    if (survey := history.survey) is None:
        return Known(masks, {}, [], [])
    catalog = plan.catalog
    every = [member for _, member in catalog.all_members]
    clean = [np.zeros(len(member.timeline), bool) for member in every]
    is_grown = history.series != catalog.series_names() and bool(catalog.first.series_dims)
    members = {member.name: number for number, member in enumerate(every)}
    for is_same in (True, False):  # of a joined source, only some rows were read
        for digest in (each for each in survey.digests if bool(checked[each]) == is_same):
            if (index := members.get(digest.member)) is not None:
                clean[index][rows_of(digest, every[index])] = is_same
    for index, flags in enumerate(clean):
        # Holes are stored by row, so they are of no use once rows have moved.
        rows, times = survey.rows[index] if index < len(survey.rows) else (0, 0)
        is_kept = (
            not is_grown and 0 < rows <= len(flags) and _numbering(catalog, index, rows) == times
        )
        flags[rows * is_kept :] = False
    holes = {
        name: Holes(
            np.array(runs, np.int64).reshape(-1, 4), np.array(survey.masked[name], np.int64)
        )
        for name, runs in survey.runs.items()
    }
    kept = [each for each in map(checked.get, survey.digests) if each]
    return Known(masks, holes, list(map(Runs.where, clean)), kept)


def _numbering(catalog: Catalog, index: int, rows: int) -> int:
    """Of a member's first rows and, if it is joined, of its series."""
    source, member = catalog.all_members[index]
    return of_times(member, slice(0, rows)) ^ (
        checksum(catalog.links[source].series) if source else 0
    )


def survey_of(plan: Plan) -> Survey | None:
    if not plan.looks_for_missing:
        return None
    catalog = plan.catalog
    holes = {name: each for name, each in plan.surveyed.holes.items() if name in catalog.owners}
    return Survey(
        digests=sorted(plan.surveyed.digests),
        runs={name: each.runs.tolist() for name, each in holes.items()},
        masked={name: each.masked.tolist() for name, each in holes.items()},
        rows=[
            (len(x.timeline), _numbering(catalog, n, len(x.timeline)))
            for n, (_, x) in enumerate(catalog.all_members)
        ],
    )
