"""Finding installed fonts for letters that the usual one lacks, such as Chinese ones."""

import functools
from pathlib import Path

# From version 3.11 matplotlib brings this font of boxes. It warns of each unless asked to use it.
_BOXES = "Last Resort High-Efficiency"


def families_for(text: str) -> tuple[list[str], set[str]]:
    """Return the font families to try in turn, and the characters that none of them has."""
    from matplotlib import font_manager, rcParams

    families = list(rcParams["font.family"])
    lacking = {char for char in text if not char.isascii()}
    for family in families if lacking else ():
        lacking -= _letters(
            font_manager.findfont(font_manager.FontProperties(family=[family])), lacking
        )
    if not lacking:
        return families, lacking
    known = font_manager.fontManager.ttflist
    lacking = _cover(lacking, families, {font.fname for font in known})
    if lacking:
        # matplotlib's own list knows no font that was installed after its first run.
        lacking = _cover(
            lacking, families, set(font_manager.findSystemFonts()) - {f.fname for f in known}
        )
    if lacking and any(font.name == _BOXES for font in known):
        families.append(_BOXES)
    return families, lacking


def _cover(lacking: set[str], families: list[str], files: set[str]) -> set[str]:
    """Add to `families` those of the fonts in `files` that help, and return what still lacks."""
    from matplotlib.font_manager import fontManager, get_font

    for file in sorted(files, key=lambda file: (-len(_letters(file, lacking)), len(file), file)):
        if (found := _letters(file, lacking)) and get_font(file).family_name != _BOXES:
            if all(font.fname != file for font in fontManager.ttflist):
                fontManager.addfont(Path(file))
            families.append(get_font(file).family_name)
            lacking = lacking - found
    return lacking


def _letters(file: str, wanted: set[str]) -> set[str]:
    return {char for char in wanted if _has(file, char)}


@functools.cache
def _has(file: str, char: str) -> bool:
    from matplotlib.font_manager import get_font

    try:
        font = get_font(file)
    except (OSError, RuntimeError):
        return False
    return font.scalable and font.get_char_index(ord(char)) != 0
