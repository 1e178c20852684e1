"""The options of `eval`, and the rules that they must keep.

Nothing here imports torch, so that the command line can refuse an option at once.
"""

from pixeldoubt.options.flags import (
    EXAMPLES,
    MOST_EXAMPLES,
    NOVELTY,
    NOVELTY_MAPS,
    OBJECT_NOVELTY,
    Align,
    Declared,
    Options,
    OutsideOptions,
    SamplingOptions,
    ScoringOptions,
    names_of,
)

__all__ = [
    "EXAMPLES",
    "MOST_EXAMPLES",
    "NOVELTY",
    "NOVELTY_MAPS",
    "OBJECT_NOVELTY",
    "Align",
    "Declared",
    "Options",
    "OutsideOptions",
    "SamplingOptions",
    "ScoringOptions",
    "names_of",
]
