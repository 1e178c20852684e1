"""The sentences that say who leads a board, and whether the lead is real."""

from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.ties import tied_for_best
from pixeldoubt.reporting.metric_names import caveats_on_scores
from pixeldoubt.reporting.record_text import listed, number

_MOST_RIVALS_NAMED = 2


def answer_of(board: Board, metric: str) -> str:
    """Return who has the best value of a metric, and whether paired tests confirm the lead."""
    standings = board.standings_shown_for(metric)
    if not standings:
        return "No method here can be ranked."
    leader, *others = standings
    title = board.title_of(metric)
    value = number(leader.scores[metric].mean, digits=3)
    if not others:
        return f"Only “{leader.label}” is ranked here, and its {title} is {value}."

    lead = f"“{leader.label}” has the best {title}, at {value}."
    ideal = board.meaning_of(metric).best_at
    if ideal is not None:
        lead += f" Places and gaps are by the distance from {ideal}."
    if any(standings[method].interval is None for method in others):
        return f"{lead} There are too few images to test the lead."
    rivals = [f"“{method.label}”" for method in tied_for_best(standings) if method is not leader]
    if rivals:
        is_short = len(rivals) <= _MOST_RIVALS_NAMED
        names = listed(rivals) if is_short else f"{len(rivals)} other methods"
        return f"{lead} The lead may not be real: it is not shown to beat {names}."

    sentences = [lead, "The lead is real: every paired 95% interval excludes 0."]
    runner_up = others[0]
    if len(leader.entries) == 1 or len(runner_up.entries) == 1:
        sentences.append("With one seed, that holds for these trained models only.")
    if board.contest.blocks < ENOUGH_BLOCKS:
        sentences.append(f"It rests on only {board.contest.blocks} independent groups of images.")
    return " ".join(sentences)


def caveats_of(board: Board) -> list[str]:
    """Return what flatters the figures of a board, if anything is known to."""
    return caveats_on_scores(board.contest.dataset, board.metrics)
