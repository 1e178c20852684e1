"""Ranking the methods of result records, and writing the leaderboard and tables for papers."""

from pixeldoubt.reporting.leaderboard.formats import leaderboard_files
from pixeldoubt.reporting.leaderboard.standings import Leaderboard, read_leaderboard

__all__ = ["Leaderboard", "leaderboard_files", "read_leaderboard"]
