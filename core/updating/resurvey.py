"""Carries what the last survey found of missing values into the next plan."""

import numpy as np

from shardmill.arithmetic.runs import Runs
from shardmill.planning.missing import Holes, Known
from shardmill.planning.plan import Plan
from shardmill.sources.digests import of_times, rows_of
from shardmill.store.history import Digest, History, Survey


def known_of(history: History, checked: dict[Digest, Digest | None], plan: Plan) -> Known:
    """The permanent mask, and the holes in the rows that are as they were."""
    masks = {
        (x.variable, x.patch): (x.cells, np.frombuffer(x.bits, np.uint8)) for x in history.masks
    }
    if (survey := history.survey) is None:
        return Known(masks, {}, [], [])
    catalog = plan.catalog
    clean = [np.zeros(len(timeline), bool) for timeline in catalog.timelines]
    is_grown = history.series != catalog.series_names() and bool(catalog.first.series_dims)
    for flags, member, (rows, times) in zip(clean, catalog.members, survey.rows, strict=False):
        # Holes are stored by row, so they are of no use once rows have moved.
        flags[:rows] = (
            not is_grown and rows <= len(flags) and of_times(member, slice(0, rows)) == times
        )
    members = {member.name: number for number, member in enumerate(catalog.members)}
    for digest in (each for each in survey.digests if checked[each] is None):
        if (index := members.get(digest.member)) is not None:
            clean[index][rows_of(digest, catalog.members[index])] = False
    holes = {
        name: Holes(
            np.array(runs, np.int64).reshape(-1, 4), np.array(survey.masked[name], np.int64)
        )
        for name, runs in survey.runs.items()
    }
    kept = [each for each in map(checked.get, survey.digests) if each]
    return Known(masks, holes, list(map(Runs.where, clean)), kept)


def survey_of(plan: Plan) -> Survey | None:
    if not plan.looks_for_missing:
        return None
    catalog = plan.catalog
    holes = {
        name: each for name, each in plan.surveyed.holes.items() if name in catalog.first.variables
    }
    return Survey(
        digests=sorted(plan.surveyed.digests),
        runs={name: each.runs.tolist() for name, each in holes.items()},
        masked={name: each.masked.tolist() for name, each in holes.items()},
        rows=[(len(x.timeline), of_times(x, slice(0, len(x.timeline)))) for x in catalog.members],
    )
