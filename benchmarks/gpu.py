"""All that is measured on a GPU: `Extractor.map` from JPEG files, and the heads' training, beside their plain forms.

Needs only torch and torchvision, and seeds its own weights and pictures.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch

import regionfeat
from benchmarks import gpu_heads, seeded
from benchmarks.agreement import agreement
from benchmarks.fairness import as_baseline, print_settings
from benchmarks.plain_detector import PlainDetector
from regionfeat.data.regions import Regions

COCO_SIZES = ((640, 480), (640, 427), (480, 640), (500, 375), (612, 612))
_PLAIN_IMAGES = 100


def timed(extract: Callable[[list[Path]], Iterable[Regions]], paths: list[Path]) -> tuple[list[Regions], float]:
    """The results, and images a second after a warm-up that brings each size to each stream."""
    list(extract(paths[: 8 * len(COCO_SIZES)]))
    started = time.perf_counter()
    results = list(extract(paths))
    return results, len(paths) / (time.perf_counter() - started)


def timed_plain(weights: Path, paths: list[Path], device: str, size: int) -> tuple[list[Regions], float]:
    return timed(partial(map, PlainDetector(weights / "pytorch_model.bin", seeded.LABELS, device, size)), paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--size", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    print_settings()
    if options.device != "cpu" and not torch.cuda.is_available():
        raise SystemExit("torch can use no GPU here; --device cpu --images 2 --steps 1 tries the benchmark itself")

    with tempfile.TemporaryDirectory() as scratch:
        weights = seeded.write_weights(Path(scratch, "weights"))
        paths = seeded.write_pictures(Path(scratch, "pictures"), options.images, COCO_SIZES)
        reference, plain_rate = as_baseline(timed_plain, weights, paths[:_PLAIN_IMAGES], options.device, options.size)

        card = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
        print(f"{len(paths)} images on {card}, torch {torch.__version__}\n")
        print("| Run | Arithmetic | Images a second | Speed | Agreement with plain |\n|---|---|---|---|---|")
        print(f"| plain | fp32 | {plain_rate:.2f} | 1.0x | |")
        for precision in ("fp32", "auto"):
            extractor = regionfeat.Extractor(
                weights, regions=36, size=options.size, precision=precision, device=options.device
            )
            results, rate = timed(extractor.map, paths)
            agreed = agreement(reference, results[:_PLAIN_IMAGES])
            row = f"{extractor.precision} | {rate:.2f} | {rate / plain_rate:.1f}x | {agreed}"
            print(f"| {precision} | {row} |", flush=True)
    print()
    gpu_heads.print_rates(torch.device(options.device), options.batch_size, options.steps)


if __name__ == "__main__":
    main()
