"""Loading a model of transformers from safetensors, without running any code that it brings."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pixeldoubt.common.targets import Task
from pixeldoubt.errors import UserError, first_few, require

PREFIX = "hf:"
_AUTO_CLASSES: dict[Task, tuple[str, ...]] = {
    "segmentation": ("AutoModelForSemanticSegmentation", "AutoModelForUniversalSegmentation"),
    "depth": ("AutoModelForDepthEstimation",),
}


class LoadedModel(NamedTuple):
    """A model with its image processor."""

    task: Task
    model: Any
    processor: Any

    @property
    def classes(self) -> list[str]:
        """The names of the model's classes, in the order of its channels."""
        return [str(name) for _, name in sorted(self.model.config.id2label.items())]

    @property
    def is_relative(self) -> bool:
        """Whether the model is known to give inverse depth, up to a scale and a shift."""
        config = self.model.config
        if hasattr(config, "depth_estimation_type"):
            return bool(config.depth_estimation_type == "relative")
        return self.task == "depth" and config.model_type == "dpt"


def name_of_model(source: str) -> str:
    """Return a model's id on the Hub, or its folder's name without the path."""
    folder = Path(source).expanduser()
    return folder.resolve().name if folder.is_dir() else source


def load_model(source: str, tasks: Sequence[Task]) -> LoadedModel:
    """Load a model for one of these tasks, from the Hub or from a folder."""
    require(
        importlib.util.find_spec("transformers") is not None,
        "Hugging Face models are an optional extra. Install it with: pip install 'pixeldoubt[hf]'",
    )
    import transformers

    source = str(Path(source).expanduser())
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        task, auto_class = _choose_auto_class(config, tasks)
        model, loading_info = auto_class.from_pretrained(
            source,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # of the Hub's client, of the files' readers, or of transformers
        cause = str(error).partition("\n")[0].removesuffix(".")
        raise UserError(
            f"Cannot load {source}: {cause}. Name a model on the Hub, or a folder from "
            "save_pretrained, with safetensors weights, an image processor and no custom code."
        ) from error
    missing_weights = sorted(loading_info["missing_keys"])
    require(
        not missing_weights,
        f"{source} lacks the weights {first_few(missing_weights)}, which would be random. "
        f"Name a model that was trained for {task}.",
    )
    return LoadedModel(task, model, processor)


def _choose_auto_class(config: Any, tasks: Sequence[Task]) -> tuple[Task, Any]:
    import transformers

    candidates = []
    for task in tasks:
        for name in _AUTO_CLASSES[task]:
            auto_class = getattr(transformers, name)
            if type(config) in auto_class._model_mapping:
                candidates.append((task, auto_class))
    if not candidates:
        wanted = " or ".join(tasks)
        raise ValueError(f"transformers has no {wanted} model of the type {config.model_type}")
    # A DPT can be of either task. The name of its architecture says which.
    is_for_depth = any("Depth" in name for name in config.architectures or ())
    return candidates[-1] if is_for_depth else candidates[0]
