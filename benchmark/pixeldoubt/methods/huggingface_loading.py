"""Loading a model of transformers from safetensors, without running any code that it brings."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pixeldoubt.common.targets import Task
from pixeldoubt.errors import UserError, require
from pixeldoubt.methods.huggingface_architectures import Architecture, choose_architecture

_NAME_A_MODEL = (
    "Name a model on the Hub, or a folder from save_pretrained, with an image processor and no "
    "custom code."
)
_ONLY_SAFETENSORS = (
    "Only safetensors weights are read. If you trust a model that has none, load it with "
    "transformers, and name the folder that its save_pretrained writes."
)


class LoadedModel(NamedTuple):
    """A model with its image processor."""

    architecture: Architecture
    model: Any
    processor: Any
    missing_weights: list[str]
    """The names of the weights that its files lack. They have random values."""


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
    with _loading(source, _NAME_A_MODEL):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    class_name, architecture = choose_architecture(config, tasks)
    with _loading(source, _NAME_A_MODEL):
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    require(
        architecture.task != "depth" or hasattr(processor, "post_process_depth_estimation"),
        f"{source} has a {type(processor).__name__}, which is not for depth. Save the model with "
        "its own processor, or give it to pixeldoubt.wrap.",
    )
    with _loading(source, _ONLY_SAFETENSORS):
        model, loading_info = getattr(transformers, class_name).from_pretrained(
            source, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    return LoadedModel(architecture, model.eval(), processor, sorted(loading_info["missing_keys"]))


@contextmanager
def _loading(source: str, advice: str) -> Iterator[None]:
    """Turn an error of the Hub's client, of a file's reader or of transformers into a message."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].removesuffix(".")
        raise UserError(f"Cannot load {source}: {cause}. {advice}") from error
