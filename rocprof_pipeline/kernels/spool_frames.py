"""Finding the length-prefixed frames of a spool."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import kernel_from

CHECKSUM_MODULUS = 65521


@kernel_from(1 << 16)
def split_frames(
    words: NDArray[np.int64], longest: int, found: NDArray[np.int64]
) -> tuple[int, int, bool]:
    """Fill rows of `found` with each frame's first word, length and kind, which is 0 if damaged.

    Returns the number of frames, the words that they cover, and whether the next header is one
    that no frame can have. `longest` is in words.
    """
    count = at = 0
    while at < len(words) and count < len(found):
        header = words[at]
        length = (header & 0xFFFFFFFF) >> 3
        if header & 7 or not 0 < length <= longest:
            return count, at, True
        if length > len(words) - at:
            break
        total = np.uint64(header & 0xFFFFFFFFFFFF)
        total += words[at + 1 : at + length].view(np.uint64).sum()
        sound = total % np.uint64(CHECKSUM_MODULUS) == np.uint64(header >> 48 & 0xFFFF)
        found[count] = at, length, header >> 32 & 0xFFFF if sound else 0
        count, at = count + 1, at + length
    return count, at, False
