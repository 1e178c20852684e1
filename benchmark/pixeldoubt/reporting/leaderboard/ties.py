"""The one rule for ties, which the leaderboard's marks and sentences and `table`'s bold follow."""

from collections.abc import Mapping

from pixeldoubt.reporting.leaderboard.ranks import MethodRow, Standing


def tied_for_best(standings: Mapping[MethodRow, Standing]) -> list[MethodRow]:
    """Return the method with the best mean, and then each method that it is not shown to beat.

    A method ties with the best if the 95% interval of their paired difference holds 0. That
    interval covers the choice of images and the seeds of both methods. If there are too few images
    for an interval, only an equal mean is a tie.

    Args:
        standings: The standings by one metric, such as `board.standings["nll"]`.
    """
    tied = []
    for method, standing in standings.items():
        holds_zero = False
        if standing.interval is not None:
            low, high = standing.interval
            holds_zero = low <= 0 <= high
        if standing.gap == 0 or holds_zero:
            tied.append(method)
    return tied
