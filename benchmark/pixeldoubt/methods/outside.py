"""What all methods share that were not trained here: their named arrays are checked."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from pixeldoubt.common.precision import to_device
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo, Spec, Split
from pixeldoubt.errors import UserError, error_context, require
from pixeldoubt.inference.arrays import (
    MOST_SAMPLES,
    Form,
    check_upright,
    classes_in,
    split_into_samples,
)
from pixeldoubt.inference.prediction import MASKS, SCORE_PREFIX
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.interface import BaseMethod, Description, MethodInfo, Request, Signature
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.options import Declared

_GIVE_THE_SAME = "Give the same for every image and sample."


class ArrayReader:
    """Checks an outside method's named arrays, and turns them into weight samples.

    The first arrays that it reads show what the method gives. All others must be like them.

    Args:
        name: The method's name, unless `declared` gives one.
        origin: The `module:Class` or `hf:ID` that names the method, for the record.
        classes: The number of classes, or 0 for depth. By default it is that of the training data.
        mapped_to: The data set onto which its classes will be mapped. It may then have any number.
    """

    def __init__(
        self,
        info: MethodInfo,
        declared: Declared,
        name: str,
        origin: str = "",
        classes: int | None = None,
        mapped_to: Spec | None = None,
    ) -> None:
        self.name = declared.name or name
        self._info = info
        self._declared = declared
        self._origin = origin
        self._mapped_to = mapped_to
        self._form: Form | None = None
        self._first_place = ""
        if classes is None and mapped_to is None and not info.data.spec.is_anomaly:
            classes = len(info.data.spec.classes)
        self.classes = classes
        """The number of classes, or 0 for depth. It is None until the first arrays show it, if
        the classes are mapped or a set of anomalies is scored."""

    def place_of(self, request: Request) -> str:
        """Return how an error names the output for an image."""
        return f"the output of {self.name} for the image '{request.id}'"

    def read(
        self, named: Mapping[str, Any], size: Size, request: Request, place: str
    ) -> Iterator[WeightSample]:
        """Yield the one or more weight samples in a mapping such as `{"logits": ...}`.

        Args:
            size: The image's.
            place: Names the mapping in the errors of later images.
        """
        if self.classes is None:
            self.classes = classes_in(named)
        if not request.masks:
            named = {name: values for name, values in named.items() if name != MASKS}
        self._check_class_count(named)
        form, samples = split_into_samples(named, self.classes, size)
        for arrays in samples:
            check_upright(arrays, size)
            self._check_form(form, request, place)
            on_device = {
                name: to_device(values, self._info.device) for name, values in arrays.items()
            }
            yield WeightSample.of_named_arrays(on_device, form.family)

    def _check_class_count(self, named: Mapping[str, Any]) -> None:
        """Refuse arrays that plainly have other classes, with what to do about it."""
        for name in "logits", "probs":
            shape = tuple(getattr(named.get(name), "shape", ()))
            # A shape that has the right number on any axis is more likely in the wrong order.
            has_class_axis = len(shape) >= 3 and shape[-3] > 1
            if self.classes and has_class_axis and self.classes not in shape:
                raise UserError(
                    f"'{name}' has the shape {shape}. It must be ({self.classes}, h, w) or "
                    f"(T, {self.classes}, h, w). If the method has other classes, name their data "
                    "set with --trained-on, or map them with --classes FILE."
                )

    def _check_form(self, form: Form, request: Request, place: str) -> None:
        if self._form is None:
            self._form = form
            self._first_place = place
        expected = self._form
        if not request.masks:
            expected = expected._replace(names=tuple(x for x in expected.names if x != MASKS))
        require(
            form == expected,
            f"It has {form}, and {self._first_place} has {expected}. {_GIVE_THE_SAME}",
        )

    def signature(self, first_samples: Iterable[WeightSample], made_of: Sequence[str]) -> Signature:
        """Return the signature that the samples of the first image show.

        Args:
            made_of: Hashes of the method's code, weights and settings.
        """
        output_hashes = [digest(*_tensors_of(sample)) for sample in first_samples]
        form = self._form
        assert form is not None
        score_names = [
            name.removeprefix(SCORE_PREFIX) for name in form.names if name.startswith(SCORE_PREFIX)
        ]
        if self._info.data.spec.is_anomaly and self.classes == 2:
            require(
                bool(score_names),
                f"{self.name} gives two classes, whose entropy would be scored. If one is "
                "'anomaly', give its probability as score_NAME. If not, say what they are with "
                "--trained-on.",
            )
        names = without_secrets([self.name, self._origin, str(form)])
        return Signature(
            "segmentation" if self.classes else "depth",
            len(output_hashes),
            identity=hash_of(*names, *output_hashes),
            definition=hash_of(*names, self._info.seed, *made_of),
            missing=form.missing(len(output_hashes)),
            score_names=score_names,
            classes=self._class_names(),
        )

    def _class_names(self) -> list[str]:
        """Return the classes of the data set that has as many as the arrays, or else indices."""
        own = self._info.data.spec
        # Whoever maps a method onto its own data set says that its classes are not that set's.
        if self._mapped_to is None or self._mapped_to.name != own.name:
            for spec in own, self._mapped_to:
                if spec is not None and len(spec.classes) == self.classes:
                    return spec.classes
        return [str(index) for index in range(self.classes or 0)]

    def description(self, notes: Sequence[str] = ()) -> Description:
        """Return what a record says of the method, once it has given some arrays."""
        assert self._form is not None
        method: dict[str, Any] = {"epistemic_given": "epistemic" in self._form.names}
        if self._origin:
            method["source"] = self._origin
        if self._form.family:
            method["family"] = self._form.family
        method["pretrained"] = self._declared.pretrained
        method["parameters"] = self._declared.parameters
        method["variant"] = self._info.variant.words
        return Description(self.name, self._info.seed, method, list(notes))


class ArrayMethod(BaseMethod):
    """A method that gives mappings of named arrays. A subclass says where they come from."""

    def __init__(self, info: MethodInfo, reader: ArrayReader) -> None:
        super().__init__(info)
        self._reader = reader
        self._first_image: tuple[str, int] | None = None
        """The place of the first image's output, and its number of samples."""

    @abstractmethod
    def _mappings(self, image: Photo, request: Request) -> Iterator[Mapping[str, Any]]:
        """Yield the method's own mappings for an image. Each holds one or more samples."""

    def _place_of(self, request: Request) -> str:
        return self._reader.place_of(request)

    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        """Yield the checked samples of an image, and of its mirror image if the variant says so."""
        place = self._place_of(request)
        count = 0
        with error_context(place):
            for sample in self._samples_of_views(image, request):
                count += 1
                require(count <= MOST_SAMPLES, f"It has over {MOST_SAMPLES} samples.")
                yield sample
            require(count > 0, "It has no sample.")
            if self._first_image is None:
                self._first_image = place, count
            first_place, first_count = self._first_image
            require(
                count == first_count,
                f"It has {count} sample(s), and {first_place} has {first_count} sample(s). "
                + _GIVE_THE_SAME,
            )

    def _samples_of_views(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        yield from self._samples_of_view(image, request)
        if self.info.variant.mirror:
            for sample in self._samples_of_view(image[:, ::-1], replace(request, flipped=True)):
                yield sample.transformed(lambda values: values.flip(-1))

    def _samples_of_view(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        # The method gets a copy, because it may write to its image.
        for named in self._mappings(image.copy(), request):
            yield from self._reader.read(named, image.shape[:2], request, self._place_of(request))

    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return the method's name, its form, and what its author has declared."""
        return self._reader.description()

    def not_finite_error(self, request: Request) -> UserError:
        """Return an `overflow_error`."""
        return overflow_error(self._place_of(request))


def overflow_error(place: str) -> UserError:
    """Return the error for finite arrays whose maps are not finite."""
    return UserError(
        f"In {place}: Its depth or its variance overflows. Check their units and the family."
    )


def _tensors_of(sample: WeightSample) -> list[Tensor]:
    """Return a sample's tensors in the order of their names in a file, with the masks last."""
    named = sample.arrays | {SCORE_PREFIX + name: score for name, score in sample.scores.items()}
    tensors = [named[name] for name in sorted(named)]
    if sample.masks is not None:
        tensors.append(sample.masks)
    return tensors
