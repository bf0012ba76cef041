"""`extract` with DETR beside a script that runs `transformers`, as whole programs, and how far their outputs agree."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import regionfeat
from benchmarks.agreement import cosines
from benchmarks.fairness import ALLOCATOR, import_quickly, print_settings
from benchmarks.measuring import machine, time_command
from regionfeat.extract.settings import DETR_WEIGHTS


def run_transformers() -> None:
    """The arguments are a folder for each photo's 100 features, and the photos."""
    import_quickly("torch", "transformers.models.detr.modeling_detr")
    import torch
    import transformers
    from PIL import Image

    model = transformers.DetrForObjectDetection.from_pretrained(DETR_WEIGHTS).eval()
    size = {"shortest_edge": 600, "longest_edge": 1000}
    processor = transformers.AutoImageProcessor.from_pretrained(DETR_WEIGHTS, size=size)
    for photo in map(Path, sys.argv[2:]):
        with torch.inference_mode():
            outputs = model(**processor(Image.open(photo).convert("RGB"), return_tensors="pt"))
        np.save(Path(sys.argv[1], photo.stem), outputs.last_hidden_state[0].numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    photos = sorted(parser.parse_args().photos.glob("*.jpg"))
    print_settings()
    with tempfile.TemporaryDirectory() as name:
        program = "-c", "from benchmarks.detr import run_transformers; run_transformers()"
        theirs = time_command(name, *photos, program=program, environment=ALLOCATOR).seconds
        ours = time_command(
            "extract", *photos, "--out", store := Path(name, "store"), "--weights", DETR_WEIGHTS
        ).seconds
        lowest = 1.0
        for regions in regionfeat.open_store(store).values():
            queries = np.load(Path(name, f"{Path(regions.id).stem}.npy"))
            lowest = min(lowest, *(cosines(feature[None], queries).max() for feature in regions.features))
    print(
        f"{machine()}\n{len(photos)} photos: transformers {theirs:.1f} s, regionfeat {ours:.1f} s, {theirs / ours:.1f}x"
    )
    print(f"Every feature has a cosine of at least {lowest:.6f} with one of theirs")


if __name__ == "__main__":
    main()
