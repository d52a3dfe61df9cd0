"""Realistic inputs for the corpus: photographs, prose and sound."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import transformers as tf
from PIL import Image, ImageOps
from skimage import data

Array = npt.NDArray[Any]
Feeds = dict[str, Array]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SAMPLE_RATE = 16_000
PHOTOS = ("chelsea", "coffee", "astronaut", "rocket", "hubble_deep_field", "immunohistochemistry")
TEXT = (
    "The harbour was quiet when the first ferry came in, and the baker had already set out "
    "her bread. By nine the market was full of people arguing about the price of fish. A "
    "teacher led twenty children past the old customs house, explaining how the town had grown "
    "rich on salt and lost it all in a single winter. Nobody listened, because a dog had "
    "stolen a sausage. In the afternoon the council met to discuss the new bridge, which was "
    "three years late and twice as expensive as promised. The engineer showed her drawings, "
    "answered every question patiently, and was rewarded with warm applause. It rained in the "
    "evening, the cafes closed early, and the last boat left with only four passengers on board."
)


def photos(
    size: int = 224, mean: npt.ArrayLike = IMAGENET_MEAN, std: npt.ArrayLike = IMAGENET_STD
) -> Array:
    """Normalised NCHW photographs followed by their mirror images; the first is a cat."""
    crops = [ImageOps.fit(Image.fromarray(getattr(data, name)()), (size, size)) for name in PHOTOS]
    pixels = np.array([*crops, *map(ImageOps.mirror, crops)]) / 255
    normalised = (pixels - np.asarray(mean)) / np.asarray(std)
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def tokens(repo: str, length: int, names: Sequence[str]) -> Feeds:
    """One unpadded sequence of exactly `length` tokens."""
    encoded = tf.AutoTokenizer.from_pretrained(repo)(
        TEXT, truncation=True, max_length=length, return_token_type_ids=True
    )
    assert len(encoded["input_ids"]) == length
    return {name: np.array([encoded[name]], np.int64) for name in names}


def normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def rising_tone(seconds: int) -> Array:
    """One normalised recording of a rising tone in noise."""
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).standard_normal(time.size)
    audio = (np.sin(2 * np.pi * (120 + 200 * time) * time) + 0.1 * noise).astype(np.float32)
    return np.asarray((audio - audio.mean()) / audio.std())[None]
