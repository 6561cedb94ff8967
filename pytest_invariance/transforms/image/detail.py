"""Ways to lose an image's fine detail."""

from __future__ import annotations

import io
from typing import Annotated

from pydantic import Field

from pytest_invariance.draws import Draws
from pytest_invariance.fields import Count, Number, Whole
from pytest_invariance.lazy import Array, np, torch
from pytest_invariance.parameters import Fixed, Param
from pytest_invariance.transforms.image.base import Retouch, each_image, is_colour

_SIGMAS = 4


def _filtered(unit: torch.Tensor, kernels: Array) -> torch.Tensor:
    """Each image under its own kernel, of odd sides, with its edge repeated.

    A sum of shifted copies gives the same bits in any batch, which a convolution does not, and skips a line's zeros.
    """
    (height, width), (tall, wide) = unit.shape[2:], kernels.shape[1:]
    padded = torch.nn.functional.pad(unit, [wide // 2, wide // 2, tall // 2, tall // 2], mode="replicate")
    total = torch.zeros_like(unit)
    for y, x in np.argwhere(kernels.any(axis=0)).tolist():
        total.addcmul_(padded[:, :, y : y + height, x : x + width], each_image(kernels[:, y, x], unit))
    return total


class Blur(Retouch):
    """A Gaussian blur, as from a lens out of focus."""

    name = "blur"
    main = "sigma"

    sigma: Param[Annotated[Number, Field(ge=0, le=100)]] = Field(description="The standard deviation, in pixels.")

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        sigma = np.maximum(draws["sigma"][:, None], 1e-3)
        reach = np.floor(_SIGMAS * sigma + 0.5)
        offsets = np.arange(-reach.max(), reach.max() + 1)
        weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= reach)
        weights /= weights.sum(axis=1, keepdims=True)
        return _filtered(_filtered(unit, weights[:, None, :]), weights[:, :, None])


class MotionBlur(Retouch):
    """Smears the image along a line, as a camera that moved would."""

    name = "motion_blur"
    main = "length"
    neutral = {"length": 1}

    length: Param[Annotated[Count, Field(le=200)]] = Field(description="The line's length in pixels. 1 is no change.")
    degrees: Param[Number] = Field(Fixed(0), description="The line's direction, anticlockwise from level.")

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        lengths, angles = draws["length"], np.radians(draws["degrees"].astype(float))
        reach = lengths.max() // 2
        offsets, kernels = np.arange(-reach, reach + 1), np.zeros((len(draws), 2 * reach + 1, 2 * reach + 1))
        for step in range(lengths.max()):
            along = (step - (lengths - 1) / 2)[:, None]
            # Each point of the line is shared among the four pixels around it.
            down, across = (
                np.maximum(1 - np.abs(offsets - (along * slope[:, None]).round(9)), 0)
                for slope in (-np.sin(angles), np.cos(angles))
            )
            kernels += down[:, :, None] * across[:, None, :] * ((step < lengths) / lengths)[:, None, None]
        return _filtered(unit, kernels)


class Pixelate(Retouch):
    """Fills square blocks with their mean, as a coarser sensor would see them."""

    name = "pixelate"
    main = "size"
    neutral = {"size": 1}

    size: Param[Count] = Field(description="A block's side in pixels. 1 is no change.")

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        blocky, sides = torch.empty_like(unit), unit.shape[2:]
        for size in set(draws["size"].tolist()):
            rows, block = np.flatnonzero(draws["size"] == size).tolist(), [min(size, side) for side in sides]
            means = torch.nn.functional.avg_pool2d(unit[rows], block, ceil_mode=True)
            y, x = (torch.arange(side, device=unit.device) // size for side in sides)
            blocky[rows] = means[:, :, y][:, :, :, x]
        return blocky


class Jpeg(Retouch):
    """Saves the image as a JPEG with Pillow, and reads it back."""

    name = "jpeg"
    main = "quality"
    neutral = {"quality": 100}

    quality: Param[Annotated[Whole, Field(ge=1, le=100)]] = Field(description="From 1 to 99. 100 is no change.")

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        from PIL import Image

        images, colour = (unit * 255).round_().to(torch.uint8).permute(0, 2, 3, 1).cpu().numpy(), is_colour(unit)
        for image, quality in zip(images, draws["quality"].tolist(), strict=True):
            file = io.BytesIO()
            Image.fromarray(image if colour else image[..., 0]).save(file, "JPEG", quality=quality)
            image[:] = np.atleast_3d(np.asarray(Image.open(file)))
        return torch.from_numpy(images).permute(0, 3, 1, 2).to(unit) / 255
