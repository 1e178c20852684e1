"""The recipes and studies that come with the package."""

from pathlib import Path

from pixeldoubt.common.files import SHIPPED

_CONFIGS = SHIPPED / "configs"
_STUDIES = _CONFIGS / "studies"


def shipped_recipes() -> dict[str, Path]:
    """Return the file of each recipe, by a name such as `camvid/quick`."""
    paths = sorted(_CONFIGS.glob("*/*.yaml"))
    return {f"{path.parent.name}/{path.stem}": path for path in paths if path.parent != _STUDIES}


def shipped_studies() -> dict[str, Path]:
    """Return the file of each study, by its name."""
    return {path.stem: path for path in sorted(_STUDIES.glob("*.yaml"))}
