"""An environment's rendered frames, small enough to keep in a notebook.

Most of a frame is usually backdrop. That is stored once, and a frame holds what differs from it.
"""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from marl_nb.draw.svg import address

SIZE = 360
"""The most pixels a side."""

BLOCK, NOISE = 4, 14
"""A square of BLOCK pixels a side is backdrop if no colour value differs by more than NOISE."""


def film(jpegs: Sequence[bytes]) -> tuple[str, list[str]]:
    """The backdrop, and each frame as an image to lay over it, as `data:` addresses."""
    size = shrunk(jpegs[0]).size

    def pixels(jpeg: bytes) -> np.ndarray:
        return np.asarray(shrunk(jpeg).resize(size), np.int16)

    samples = [pixels(jpeg) for jpeg in jpegs[:: len(jpegs) // 15 + 1]]
    backdrop = np.median(samples, axis=0).astype(np.uint8)
    frames = []
    for jpeg in jpegs:
        frame = pixels(jpeg)
        differs = np.abs(frame - backdrop).max(axis=2) > NOISE
        blocks = np.asarray(Image.fromarray(differs * np.uint8(255)).reduce(BLOCK)) > 0
        opaque = blocks.repeat(BLOCK, 0).repeat(BLOCK, 1)[: size[1], : size[0]]
        frames.append(webp(Image.fromarray(np.dstack([frame, 255 * opaque]).astype(np.uint8))))
    return webp(Image.fromarray(backdrop), 80), frames


def shrunk(jpeg: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(jpeg)).convert("RGB")
    image.thumbnail((SIZE, SIZE))
    return image


def webp(image: Image.Image, quality: int = 70) -> str:
    """`image` as a `data:` address."""
    file = io.BytesIO()
    image.save(file, "WEBP", quality=quality)
    return address(file.getvalue(), "image/webp")
