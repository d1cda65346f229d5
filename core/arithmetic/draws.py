"""The example in each slot of a weighted epoch. A schedule orders the slots."""

import fractions
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from shardmill.arithmetic.permutation import keys, permute
from shardmill.arithmetic.runs import Ints, Runs

Floats = npt.NDArray[np.float64]
_GOLDEN = 0x9E3779B97F4A7C15  # of 2**64. Its multiples fill a circle most evenly.


class ByWeight:
    """Systematic sampling: an epoch has each example as often as is due, rounded up or down."""

    def __init__(self, weights: Floats, seed: int) -> None:
        # Weights with a period could round all of one kind down at once. In the order of size,
        # each kind gets its share, and the shuffle keeps equal ones from following a period.
        shuffled = permute(np.arange(len(weights)), len(weights), "weights", seed)
        weights = weights / weights.max()
        sizes = (weights.astype(np.float32).view(np.uint32) >> 15).astype(np.uint16)  # sort fast
        self._order = shuffled[np.argsort(sizes[shuffled], kind="stable")]
        ends = np.cumsum(weights[self._order])
        self._ends, self._phase = ends * (len(ends) / ends[-1]), int(keys("phase", seed)[0])
        self._latest: tuple[int, Ints] | None = None

    def positions(self, slots: Ints, epoch: int) -> Ints:
        latest = self._latest  # which another thread may replace
        if latest is None or latest[0] != epoch:
            latest = self._latest = epoch, self._drawn(epoch)
        return latest[1][slots]

    def _drawn(self, epoch: int) -> Ints:
        """A search for each draw would take longer than reading a small example."""
        count, phase = len(self._ends), ((self._phase + epoch * _GOLDEN) % 2**64 >> 11) / 2**53
        ends = np.minimum((self._ends + phase).astype(np.int64), count)
        ends[-1] = count
        times = np.empty(count, np.int64)
        times[self._order] = np.diff(ends, prepend=0)
        return np.repeat(np.arange(count), times)


class ByShare:
    """Each member goes round its examples, and an epoch takes up where the last one stopped."""

    def __init__(self, members: Sequence[Runs], shares: Floats, seed: int | None) -> None:
        self._members, self._seed = members, seed
        self._shares = [
            fractions.Fraction(share if len(member) else 0)
            for member, share in zip(members, shares.tolist(), strict=True)
        ]

    def _before(self, epoch: int) -> Ints:
        """Each member's draws. Rounded one member after another, none falls as epochs pass."""
        left, rest, counts = epoch * sum(map(len, self._members)), sum(self._shares), []
        for share in self._shares:
            counts.append((2 * left * share + rest) // (2 * rest) if share else 0)
            left, rest = left - counts[-1], rest - share
        return np.array(counts)

    def positions(self, slots: Ints, epoch: int) -> Ints:
        before, positions = self._before(epoch), np.empty_like(slots)
        bounds = np.cumsum([0, *(self._before(epoch + 1) - before)])
        for number, member in enumerate(self._members):
            own = np.flatnonzero((slots >= bounds[number]) & (slots < bounds[number + 1]))
            if len(own):
                ranks = (slots[own] + (before[number] - bounds[number])) % len(member)
                if self._seed is not None:
                    ranks = permute(ranks, len(member), "member", self._seed, number)
                positions[own] = member.at(ranks)
        return positions
