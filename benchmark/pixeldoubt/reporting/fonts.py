"""Fonts for class names in scripts that matplotlib's own lacks."""

import warnings
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from pixeldoubt.common.console import say

_OWN = "DejaVu Sans"


@cache
def families_for(text: str) -> list[str]:
    """Installed ones that draw it between them. If none can, that is said once."""
    families, missing = [_OWN], _lacking(font_manager.findfont(_OWN), set(text) - set(" \n\t"))
    # matplotlib's own list of fonts is cached, and lacks any that were installed since.
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(OSError, RuntimeError):  # a damaged file, or one of bitmaps
            if missing and (rest := _lacking(path, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families.append(FT2Font(path).family_name)
                missing = rest
    if missing:
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        say(
            f"No installed font has {''.join(sorted(missing)[:8])}, so legends show boxes there. "
            "For Chinese, Japanese and Korean, install Noto Sans CJK (fonts-noto-cjk on Debian)."
        )
    return families


def _lacking(path: str, characters: set[str]) -> set[str]:
    font = FT2Font(path)
    return {character for character in characters if not font.get_char_index(ord(character))}
