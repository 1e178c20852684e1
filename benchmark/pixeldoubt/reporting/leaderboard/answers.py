"""Who leads a board, and whether the lead is real."""

from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS
from pixeldoubt.reporting.leaderboard.standings import Board
from pixeldoubt.reporting.tables import listed, number

_NAMED = 2


def answer_of(board: Board, metric: str) -> str:
    if not (standings := board.standings.get(metric)):
        return "No method here can be ranked."
    (leader, _), *others = standings.items()
    title, value = board.title_of(metric), number(leader.scores[metric].mean, 3)
    if not others:
        return f"Only “{leader.label}” is ranked here, and its {title} is {value}."
    lead = f"“{leader.label}” has the best {title}, at {value}."
    if any(found.interval is None for _, found in others):
        return f"{lead} There are too few images to test the lead."
    if rivals := [f"“{method.label}”" for method, found in others if found.is_unbeaten]:
        names = listed(rivals) if len(rivals) <= _NAMED else f"{len(rivals)} other methods"
        return f"{lead} The lead may not be real: it is not shown to beat {names}."
    doubts = []
    if any(len(method.entries) == 1 for method in (leader, others[0][0])):
        doubts.append("With one seed, that holds for these trained models only.")
    if board.contest.blocks < ENOUGH_BLOCKS:
        doubts.append(f"It rests on only {board.contest.blocks} independent groups of images.")
    return " ".join([lead, "The lead is real: every paired 95% interval excludes 0.", *doubts])
