"""Making the requests of one evaluation, so that no other image has a scored image's key."""

from collections.abc import Collection
from dataclasses import dataclass

from pixeldoubt.data import Split
from pixeldoubt.methods.interface import Request, Role


@dataclass(frozen=True)
class RequestMaker:
    """Knows the images that are scored, and so can tell other images of the same ids from them."""

    scored_ids: Collection[str] = ()
    scored_split: Split | None = None
    """None for a user's own photos."""
    single_scale: bool = False
    """As in a `Request`."""

    def for_split(
        self,
        split: Split,
        role: Role = "scored",
        *,
        view: str = "",
        scores: bool = True,
        masks: bool = False,
    ) -> dict[str, Request]:
        """Return a request for each frame of a split, by its id."""
        label = _label_of(split)
        is_scored_split = self.scored_split is not None and label == _label_of(self.scored_split)
        taken_ids = set() if is_scored_split else set(self.scored_ids)
        return {
            frame.id: Request(
                frame.id,
                role,
                split_label=label if frame.id in taken_ids else "",
                view=view,
                scores=scores,
                masks=masks,
                single_scale=self.single_scale,
            )
            for frame in split.frames
        }


def _label_of(split: Split) -> str:
    return f"{split.spec.name}/{split.name}"
