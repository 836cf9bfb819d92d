"""Decodes any ordinary image into upright 8-bit RGB."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from trainrate.data.files import open_bytes
from trainrate.errors import BadData


def read_image(path: Path) -> Tensor:
    """3 × height × width, uint8."""
    with open_bytes(path, unpack=False) as stream:
        return decode_image(stream.read(), path)


def decode_image(content: bytes, path: Path) -> Tensor:
    """The format is told by the content, as names lie. `path` is for the error."""
    try:
        with Image.open(io.BytesIO(content)) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "P":  # straight to RGB, a palette with transparency warns
                image = image.convert("RGBA")
            pixels = np.array(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadData(path, f"is not a readable image ({error}). Replace or remove it.") from None
    return torch.from_numpy(pixels).permute(2, 0, 1)
