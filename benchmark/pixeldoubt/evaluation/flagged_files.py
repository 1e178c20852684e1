"""What `predict` writes of the flagged pixels: a PNG mask of each image, and objects.json."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.files import atomic_write
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation import photos
from pixeldoubt.inference import Prediction
from pixeldoubt.methods.thresholds import flagged_pixels
from pixeldoubt.metrics.flagging import map_named
from pixeldoubt.options.thresholds import Threshold

FORMAT = 1
MASKS = "flagged"
OBJECTS = "objects.json"
_CATEGORY = {"id": 1, "name": "flagged", "supercategory": "flagged"}

Objects = NDArray[np.float64]
"""(N, 6): the left, top, width, height, area and score of each component, the highest first."""


class _Image(NamedTuple):
    facts: dict[str, Any]
    """Its entry in COCO's `images`, without the number."""
    objects: Objects


class FlaggedFiles:
    """A folder's masks and its list of objects. The list keeps what earlier commands have added."""

    def __init__(self, folder: Path, threshold: Threshold) -> None:
        self._folder = folder
        self.threshold = threshold
        self._path = folder / OBJECTS
        self._images = self._read() if self._path.exists() else {}

    def check_free_for(self, image_id: str, source: str, photo_ids: Collection[str]) -> None:
        """Refuse to replace anything but the mask that this `source`, a hash, has given before.

        Args:
            photo_ids: The photos whose panels are written to the same folder.
        """
        path = self._mask_path(image_id)
        require(
            f"{MASKS}/{image_id}" not in photo_ids,
            f"{path} would be both a mask and a panel. Rename the photos' folder '{MASKS}'.",
        )
        require(
            not path.exists() or photos.source_in_png(path) == source,
            f"{path} exists, and is not this threshold's mask of '{image_id}'. Choose another "
            "--out.",
        )

    def has_mask(self, image_id: str) -> bool:
        """Return whether an image's mask has been written."""
        return self._mask_path(image_id).exists()

    def save_mask(self, image_id: str, source: str, maps: Prediction) -> Objects:
        """Write an image's mask, with 255 where it is flagged, and return its objects."""
        mask = flagged_pixels(maps, self.threshold).numpy()
        photos.save_mask(self._mask_path(image_id), mask, source)
        return objects_in(mask, map_named(maps, self.threshold.map).numpy())

    def add(self, image_id: str, objects: Objects, **facts: Any) -> None:
        """Add or update an image in the list. `facts` are COCO's fields, such as its `width`."""
        self._images[image_id] = _Image({"name": image_id, **facts}, objects)

    def write(self) -> None:
        """Write the list in COCO's format, an object at a time. Images are numbered from 1."""
        info = {"format": FORMAT, "threshold": self.threshold.summary}
        images = [
            {"id": number, **image.facts} for number, image in enumerate(self._images.values(), 1)
        ]
        head = {"info": info, "licenses": [], "categories": [_CATEGORY], "images": images}
        with atomic_write(self._path) as temporary, temporary.open("w", encoding="utf-8") as file:
            file.write(json.dumps(head).removesuffix("}") + ', "annotations": [')
            for number, annotation in enumerate(self._annotations(), 1):
                file.write(",\n" if number > 1 else "\n")
                file.write(json.dumps({"id": number, **annotation}))
            file.write("\n]}\n")

    def _annotations(self) -> Iterator[dict[str, Any]]:
        for number, image in enumerate(self._images.values(), 1):
            for *box, area, score in image.objects.tolist():
                yield {
                    "image_id": number,
                    "category_id": _CATEGORY["id"],
                    "bbox": [int(length) for length in box],
                    "area": int(area),
                    "score": score,
                    "iscrowd": 0,
                }

    def _read(self) -> dict[str, _Image]:
        message = f"{self._path} exists, and is not from this threshold. Choose another --out."
        try:
            content = json.loads(self._path.read_bytes())
            require(content["info"]["threshold"]["id"] == self.threshold.id, message)
            rows: dict[int, list[list[float]]] = {image["id"]: [] for image in content["images"]}
            for entry in content["annotations"]:
                rows[entry["image_id"]].append([*entry["bbox"], entry["area"], entry["score"]])
            images = {}
            for facts in content["images"]:
                objects = np.array(rows[facts.pop("id")], np.float64).reshape(-1, 6)
                images[facts["name"]] = _Image(facts, objects)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(message) from error
        return images

    def _mask_path(self, image_id: str) -> Path:
        return self._folder / MASKS / f"{image_id}.png"


def objects_in(mask: NDArray[np.bool_], values: NDArray[np.float32]) -> Objects:
    """Return the 8-connected components of an (H, W) mask. Each scores its greatest value."""
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(
        mask.astype(np.uint8), connectivity=8
    )
    scores = np.full(count, -np.inf, np.float32)
    np.maximum.at(scores, labels[mask].astype(np.intp), values[mask])
    objects = np.column_stack([boxes, scores])[1:]  # Label 0 is what is not flagged.
    return objects[np.argsort(-objects[:, -1], kind="stable")]
