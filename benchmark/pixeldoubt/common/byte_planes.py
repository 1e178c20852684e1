"""Fast, lossless compression of arrays of numbers."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def deflated_planes(values: NDArray[Any]) -> bytes:
    """Return an array's bytes as a zlib stream, ordered by their place within a number.

    The first bytes of all the numbers come first, then the second bytes, and so on. Such a plane is
    either noise or long runs. A search for runs alone therefore does as well as a full search for
    repeats, in a fraction of the time.
    """
    planes = np.ascontiguousarray(values).reshape(-1, 1).view(np.uint8).T
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    # Each plane gets a block of its own, and so a code that suits its bytes.
    blocks = [
        compressor.compress(plane.tobytes()) + compressor.flush(zlib.Z_BLOCK) for plane in planes
    ]
    return b"".join(blocks) + compressor.flush()
