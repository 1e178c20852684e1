"""Loading a data set's facts, from a shipped `datasets/<name>/dataset.yaml` or a user's file."""

from functools import cache
from pathlib import Path

from pixeldoubt.common.files import check_format
from pixeldoubt.common.yaml_files import is_yaml, read_yaml, with_yaml_types
from pixeldoubt.data.description.own_file import load_own_spec
from pixeldoubt.data.description.spec import ANOMALY_TRACKS, DATASETS, FILE_FORMAT, Protocol, Spec
from pixeldoubt.errors import require, unknown_name_error


def dataset_names() -> list[str]:
    """Return the names of the shipped data sets, in alphabetical order."""
    return sorted(path.parent.name for path in DATASETS.glob("*/dataset.yaml"))


def load_spec(dataset: str | Path) -> Spec:
    """Return the facts of a shipped data set by name, or of a user's own by its YAML file."""
    if is_yaml(dataset):
        return load_own_spec(Path(dataset).expanduser().absolute(), shipped_names=dataset_names())
    require(
        str(dataset) in dataset_names() or not Path(dataset).is_dir(),
        f"{dataset} is a folder. Give a data set's name, with the folder as --data.root, or the "
        "YAML file that describes your own data.",
    )
    return _load_shipped_spec(str(dataset))


@cache
def _load_shipped_spec(name: str) -> Spec:
    """Read a shipped file. Its keys are the fields of `Spec`, but for those converted here."""
    if name not in dataset_names():
        raise unknown_name_error("data set", name, dataset_names())
    path = DATASETS / name / "dataset.yaml"
    facts = with_yaml_types(read_yaml(path))
    check_format(path, facts.pop("format"), FILE_FORMAT)
    for key in ("size", "usual_depth"):
        if key in facts:
            facts[key] = tuple(facts[key])

    if facts["task"] == "anomaly":
        facts["task"] = "segmentation"
        track = facts.pop("track")
        return Spec(name, **facts).as_anomaly_set({track: ANOMALY_TRACKS[track]})

    facts["protocols"] = {
        protocol_name: Protocol(protocol_name, **rules)
        for protocol_name, rules in facts["protocols"].items()
    }
    if "classes" not in facts:
        facts["classes"] = list(facts.get("label_ids", ()))
    return Spec(name, **facts)
