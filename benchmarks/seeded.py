"""Seeded weights and pictures, for machines with no network. They cost what real ones do, and mean nothing."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn

LABELS = Labels(tuple(f"object {n}" for n in range(1600)), tuple(f"attribute {n}" for n in range(400)))

# Each keeps a layer's outputs in a trained network's range, or spreads its scores.
_GAINS = {"stem.conv1.weight": 0.02, "conv3.weight": 0.15, "anchor_deltas.weight": 0.1, "cls_score.weight": 1.5}


def seeded_state() -> dict[str, torch.Tensor]:
    """A checkpoint in the hub's layout."""
    generator = torch.Generator().manual_seed(0)
    state = {}
    for name, shape in faster_rcnn.checkpoint_shapes(LABELS).items():
        noise = torch.randn(shape, generator=generator)
        if len(shape) > 1:
            gain = next((gain for ending, gain in _GAINS.items() if name.endswith(ending)), 1.0)
            state[name] = noise * gain * (2 / noise[0].numel()) ** 0.5
        else:
            state[name] = 0.05 * noise + name.endswith(("norm.weight", "running_var"))
    halves = torch.tensor(
        [(w * scale, h * scale) for w, h in ((23, 12), (16, 16), (11, 22)) for scale in (2, 4, 8, 16)]
    )
    state[faster_rcnn.ANCHORS] = torch.cat([8 - halves, 8 + halves], dim=1).float()
    return state


def write_weights(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(seeded_state(), folder / "pytorch_model.bin")
    (folder / "objects_vocab.txt").write_text("\n".join(LABELS.objects))
    (folder / "attributes_vocab.txt").write_text("\n".join(LABELS.attributes))
    return folder


def write_pictures(folder: Path, count: int, sizes: tuple[tuple[int, int], ...]) -> list[Path]:
    """JPEGs of coloured shapes under noise, taking the (width, height) `sizes` in turn."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number in range(count):
        random, size = np.random.default_rng(number), sizes[number % len(sizes)]
        picture = Image.fromarray(random.integers(256, size=(3, 4, 3), dtype=np.uint8)).resize(size)
        for _ in range(12):
            corners = np.sort(random.random((2, 2)) * size, axis=0)
            ImageDraw.Draw(picture).ellipse(corners.flatten().tolist(), tuple(random.integers(256, size=3).tolist()))
        pixels = np.asarray(picture) + random.normal(0, 8, (size[1], size[0], 3))
        paths.append(folder / f"{number:05}.jpg")
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=90)
    return paths
