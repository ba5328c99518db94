"""A real PyTorch DataLoader over a folder of JPEGs."""

import io
import random
import time

from PIL import Image


def jpeg(seed):
    """About 100 kB, with detail at several scales."""
    chance = random.Random(seed)
    layers = [Image.frombytes("RGB", (side, side), chance.randbytes(3 * side * side)).resize((500, 375))
              for side in (8, 400)]
    out = io.BytesIO()
    Image.blend(*layers, 0.3).save(out, "JPEG", quality=90)
    return out.getvalue()


def read_bytes(path):
    with open(path, "rb") as file:
        return len(file.read())


def samples_per_s(folder, decode):
    """One shuffled epoch, from the scan of the folder on."""
    from torch.utils.data import DataLoader  # Slow to load, and only this needs it.
    from torchvision import datasets, transforms

    started = time.monotonic()
    crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.PILToTensor()])
    images = datasets.ImageFolder(folder, **{"transform": crop} if decode else {"loader": read_bytes})
    count = sum(len(labels) for _, labels in DataLoader(images, batch_size=64, shuffle=True, num_workers=2))
    return count / (time.monotonic() - started)
