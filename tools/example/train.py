"""An ordinary PyTorch job, with one line that tells tierfs what it will read.

Prints one JSON object an epoch.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
from torchvision import datasets, transforms

import tierfs


def save(state: dict[str, object], path: Path) -> None:
    """A crash leaves the old checkpoint or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    with temporary.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    temporary.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder for each class of 28x28 images")
    parser.add_argument("--checkpoints", type=Path, required=True, help="where to save, and resume from")
    parser.add_argument("--epochs", type=int, default=3, help="the epoch to stop after")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    to_tensor = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
    images = datasets.ImageFolder(str(arguments.images), to_tensor)
    loader = torch.utils.data.DataLoader(images, batch_size=32, shuffle=True, num_workers=2)
    loader = tierfs.plan_loader(loader, images.samples)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, len(images.classes)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    checkpoint = arguments.checkpoints / "checkpoint.pt"
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]

    for epoch in range(done + 1, arguments.epochs + 1):
        torch.manual_seed(epoch)
        started = time.monotonic()
        samples, correct, total_loss = 0, 0, 0.0
        for batch, labels in loader:
            scores = model(batch)
            loss = torch.nn.functional.cross_entropy(scores, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            samples += len(labels)
            correct += int((scores.argmax(1) == labels).sum())
            total_loss += float(loss) * len(labels)
        save({"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)
        print(json.dumps({
            "epoch": epoch, "samples": samples, "loss": round(total_loss / samples, 4),
            "accuracy": round(correct / samples, 4), "seconds": round(time.monotonic() - started, 1),
        }), flush=True)


if __name__ == "__main__":
    main()
