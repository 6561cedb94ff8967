"""Noise on each pixel, from a hash of the row's seed and the pixel's place: the same in any batch, on any device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from pytest_invariance.draws import Draws
from pytest_invariance.fields import Share
from pytest_invariance.lazy import np, torch
from pytest_invariance.parameters import Param
from pytest_invariance.transforms.image.base import Retouch, each_image

_MULTIPLIERS = (0x7FEB352D, 0x846CA68B - 2**32, 0x2C1B3C6D)


def _signed_uniform(draws: Draws, shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """For each row, an array of numbers strictly between -1 and 1."""
    halves = [(draws.seeds >> np.uint64(shift)).astype(np.uint32).view(np.int32)[:, None] for shift in (0, 32)]
    low, high = (torch.tensor(half, device=like.device) for half in halves)
    bits = torch.arange(math.prod(shape), dtype=torch.int32, device=like.device) + low
    for round_, multiplier in enumerate(_MULTIPLIERS):
        bits ^= (bits >> 16).bitwise_and_(0xFFFF)  # torch's shift carries the sign along
        bits *= multiplier
        if round_ == 0:
            bits += high  # or rows with near seeds would get shifted copies of one field
    return (bits >> 8).to(like.dtype).add_(0.5).div_(2**23).reshape(-1, *shape)


def _not_in_levels(value: Any) -> Any:
    if isinstance(value, int | float) and 1 < value <= 255:
        raise ValueError(f"is a share of the range from black to white. For {value} of 255, write {value / 255:.1%}.")
    return value


class ImageNoise(Retouch):
    """Adds Gaussian noise to each channel of each pixel."""

    name = "noise"
    main = "std"

    std: Param[Annotated[Share, BeforeValidator(_not_in_levels)]] = Field(
        description="The standard deviation, as a share of the range from black to white."
    )

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        noise = _signed_uniform(draws, unit.shape[1:], unit).erfinv_()
        return noise.mul_(each_image(math.sqrt(2) * draws["std"], unit)).add_(unit)


class ImpulseNoise(Retouch):
    """Turns some pixels black or white, as dead and hot pixels are."""

    name = "impulse_noise"
    main = "share"

    share: Param[Share] = Field(description="The share of pixels that are hit. Half of them turn white.")

    def retouch(self, unit: torch.Tensor, draws: Draws) -> torch.Tensor:
        drawn = _signed_uniform(draws, (1, *unit.shape[2:]), unit)
        return torch.where(drawn.abs() < each_image(draws["share"], unit), (drawn > 0).to(unit.dtype), unit)
