"""Figures as PNG files, and those as TensorBoard takes them."""

from __future__ import annotations

import io

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

CARD_INCHES, CARD_DPI = 3.75, 80
"""The width of TensorBoard's smallest card, which shrinks a larger picture by dropping pixels."""


def pixels(figure: Figure) -> np.ndarray:
    """Bytes of shape (height, width, 3)."""
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def png(figure: Figure) -> bytes:
    """With a palette, which takes a third of the bytes."""
    image = Image.fromarray(pixels(figure)).quantize(
        256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
    )
    image.save(content := io.BytesIO(), "png")
    return content.getvalue()


def image_summary(tag: str, png: bytes) -> Summary:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
    return Summary(value=[Summary.Value(tag=tag, image=image)])
