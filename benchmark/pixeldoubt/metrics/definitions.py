"""Which metrics have changed their meaning, so that values from before are never set beside it."""

from pixeldoubt.common.targets import Task

DEFINITIONS = 2
"""Every record states the version that it was scored under. One that states none is of 1."""

_REDEFINED: dict[int, dict[Task, tuple[str, ...]]] = {
    2: {
        "segmentation": ("pavpu", "conformal_coverage", "conformal_set_size", "conformal_empty"),
        "depth": ("pavpu", "error_auroc", "aurc"),
    },
}
"""By the version that brought the change."""
_FORMER = {
    f"{name}_v{version - 1}"
    for version, tasks in _REDEFINED.items()
    for names in tasks.values()
    for name in names
}


def name_today(metric: str, task: Task, definitions: int) -> str:
    """A metric that has been redefined since goes by a name of its own, as in `aurc_v1`."""
    later = (version for version in _REDEFINED if version > definitions)
    ends = [version - 1 for version in later if metric in _REDEFINED[version].get(task, ())]
    return f"{metric}_v{min(ends)}" if ends else metric


def successor_of(metric: str) -> str | None:
    """Today's metric, if this name is of an earlier definition of one."""
    return metric.rpartition("_v")[0] if metric in _FORMER else None
