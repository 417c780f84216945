"""The arithmetic of running layers a few rows at a time.

Each layer of a chain advances at a steady pace, so that what holds for one period of calls holds for all of them,
and the height of a ring has a closed form.
"""

from collections.abc import Iterator
from math import gcd, lcm
from typing import NamedTuple

from edge.plan.variant import Window
from edge.sizes import round_up

# Ticks for each row of a chain's last layer. Strides divide it on the way back to the first.
PACE = 2**24 * 3**8 * 5**4 * 7**4


class Stripes(NamedTuple):
    """Calls end at the rows that equal `phase` modulo `height`. The one that ends at e fires at e * pace + lag.

    Calls with the same tick go in the layers' order. The first and the last are cut off by the tensor's edges,
    and keep their ticks.
    """

    height: int
    phase: int = 0
    pace: int = PACE
    lag: int = 0

    def ends(self, rows: int) -> range:
        return range(self.phase or self.height, rows + self.height, self.height)

    def calls(self, rows: int) -> Iterator[tuple[int, int, int]]:
        """The tick, first row and end of each call."""
        for end in self.ends(rows):
            yield end * self.pace + self.lag, max(end - self.height, 0), min(end, rows)


class Demand(NamedTuple):
    """A reader, in its producer's rows and with one tick for each of them.

    For each u that equals `phase` modulo `step`, a call at u + lag reads rows from u - behind up to u + ahead.
    """

    step: int
    phase: int
    lag: int
    behind: int
    ahead: int
    multiple: int  # of which a ring's height must be


class Supply(NamedTuple):
    """The latest schedule on which a producer serves its readers, and the ring that it then needs."""

    phase: int
    lag: int
    rows: int
    multiple: int
    transient: bool  # whatever a tick writes is used up within that tick


def demand(reader: Stripes, window: Window, origin: int, multiple: int) -> Demand:
    """`origin` is the tick from which the demand's own are counted."""
    stride, step = window.stride, reader.height * window.stride
    lag = (reader.lag - origin) // (reader.pace // stride)
    return Demand(
        step, reader.phase * stride, lag, step + window.before, window.span - stride - window.before, multiple
    )


def supply(height: int, granule: int, multiple: int, demands: tuple[Demand, ...]) -> Supply:
    """For a producer whose calls make `height` rows. They end where the most urgent reader's needs do, if they can."""
    urgent = min(demands, key=lambda each: each.lag - each.ahead)
    phase = round_up(urgent.phase + urgent.ahead, granule) % height
    periods = [(each, gcd(height, each.step)) for each in demands]
    # A reader waits for the whole call that makes its last row, which may go this far beyond it.
    lag = min(d.lag - d.ahead - (height - g + (phase - d.phase - d.ahead) % g) for d, g in periods)
    # A call that ends at e finds the readers' calls pending from u = e + lag - d.lag, or the next u after that.
    rows = max(d.lag - lag + d.behind - (d.phase - phase - lag + d.lag) % g for d, g in periods)
    transient = all(
        d.step == height and (d.phase + d.lag - phase - lag) % height == 0 and d.lag - lag + d.behind <= height
        for d in demands
    )
    return Supply(phase, lag, max(rows, height), lcm(multiple, *(each.multiple for each in demands)), transient)
