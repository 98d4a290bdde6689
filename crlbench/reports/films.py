"""Clips of play, set beside one another in a GIF."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..core.files import replacing
from ..core.protocol import Array

SIDE, MARGIN, LINE = 200, 8, 18  # pixels
COLUMNS = 4
PAPER, INK, FAINT = "white", "#111111", "#555555"


@dataclass
class Clip:
    title: str
    frames: list[tuple[Image.Image, str]] = field(default_factory=list)  # each with its caption

    def add(self, pixels: Array, caption: str) -> None:
        """It is made small at once, since a clip has hundreds."""
        image = Image.fromarray(pixels).convert("RGB")
        smooth = Image.Resampling.BOX if max(image.size) > SIDE else Image.Resampling.NEAREST
        self.frames.append((_indexed(ImageOps.contain(image, (SIDE, SIDE), smooth)), caption))


def write_gif(clips: Sequence[Clip], path: Path, frames_per_second: float) -> None:
    first, *rest = _frames(clips)
    duration = max(round(100 / frames_per_second), 2) * 10  # browsers slow down any under 20 ms
    with replacing(path) as file:
        first.save(
            file,
            "GIF",
            save_all=True,
            append_images=rest,
            duration=duration,
            loop=0,
            optimize=False,
        )


def _frames(clips: Sequence[Clip]) -> Iterator[Image.Image]:
    rows = math.ceil(len(clips) / COLUMNS)
    columns = math.ceil(len(clips) / rows)
    tallest = max(clip.frames[0][0].height for clip in clips)
    width, height = SIDE + MARGIN, tallest + 2 * LINE + MARGIN
    corners = [
        (MARGIN + i % columns * width, MARGIN + i // columns * height) for i in range(len(clips))
    ]
    font = ImageFont.load_default(13)
    blank = Image.new("RGB", (columns * width + MARGIN, rows * height + MARGIN), PAPER)
    for clip, corner in zip(clips, corners, strict=True):
        title = clip.title
        while font.getlength(title) > SIDE:
            title = title.removesuffix("...")[:-1] + "..."
        ImageDraw.Draw(blank).text(corner, title, INK, font)
    for moment in zip(*(clip.frames for clip in clips), strict=True):
        frame = blank.copy()
        for (image, caption), (x, y) in zip(moment, corners, strict=True):
            frame.paste(image, (x, y + LINE))
            ImageDraw.Draw(frame).text((x, y + LINE + tallest + 2), caption, FAINT, font)
        yield _indexed(frame)


def _indexed(image: Image.Image) -> Image.Image:
    return image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
