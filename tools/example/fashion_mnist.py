"""Writes Fashion-MNIST as one PNG file a sample, in a folder for each class.

The data is Zalando Research's (MIT licence), from Debian's dataset-fashion-mnist package.
"""

import argparse
import gzip
from pathlib import Path

from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
SIDE = 28
IMAGE_HEADER_BYTES = 16
LABEL_HEADER_BYTES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=60_000)
    arguments = parser.parse_args()

    images = gzip.decompress((SOURCE / "train-images-idx3-ubyte.gz").read_bytes())[IMAGE_HEADER_BYTES:]
    labels = gzip.decompress((SOURCE / "train-labels-idx1-ubyte.gz").read_bytes())[LABEL_HEADER_BYTES:]
    if not 0 < arguments.samples <= len(labels):
        parser.error(f"--samples must be from 1 to {len(labels)}")
    for number, label in enumerate(labels[:arguments.samples]):
        folder = arguments.folder / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = images[number * SIDE * SIDE:(number + 1) * SIDE * SIDE]
        Image.frombytes("L", (SIDE, SIDE), pixels).save(folder / f"{number:05}.png")


if __name__ == "__main__":
    main()
