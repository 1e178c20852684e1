"""Fonts for class names in scripts that matplotlib's own font lacks."""

import warnings
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from pixeldoubt.common.console import say

_DEFAULT_FAMILY = "DejaVu Sans"
_MAX_CHARACTERS_NAMED = 8


@cache
def families_for(text: str) -> list[str]:
    """Return installed font families that, between them, have every character of a text.

    If no font has some character, the user is told so, once for each text.
    """
    families = [_DEFAULT_FAMILY]
    characters = set(text) - set(" \n\t")
    missing = characters - _characters_in(font_manager.findfont(_DEFAULT_FAMILY), characters)
    if not missing:
        return families

    # Matplotlib's own list of fonts is cached, and lacks any that were installed since.
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):  # The file is damaged, or holds bitmaps.
            supplied = _characters_in(path, missing)
            if supplied:
                font_manager.fontManager.addfont(path)
                families.append(FT2Font(path).family_name)
                missing -= supplied
        if not missing:
            return families

    warnings.filterwarnings("ignore", "Glyph .* missing from")
    named = "".join(sorted(missing)[:_MAX_CHARACTERS_NAMED])
    say(
        f"No installed font has {named}, so legends show boxes there. "
        "For Chinese, Japanese and Korean, install Noto Sans CJK (fonts-noto-cjk on Debian)."
    )
    return families


def _characters_in(font_path: str, characters: set[str]) -> set[str]:
    """Return those of the characters that a font has."""
    font = FT2Font(font_path)
    return {character for character in characters if font.get_char_index(ord(character))}
