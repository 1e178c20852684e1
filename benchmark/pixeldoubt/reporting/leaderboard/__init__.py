"""Result records, ranked."""

from pixeldoubt.reporting.leaderboard.formats import leaderboard_files
from pixeldoubt.reporting.leaderboard.standings import Leaderboard, read_leaderboard

__all__ = ["Leaderboard", "leaderboard_files", "read_leaderboard"]
