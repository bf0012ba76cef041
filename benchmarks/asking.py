"""What a repeated `predictor.ask` costs beyond its detector."""

import argparse
from pathlib import Path
from statistics import median

import regionfeat
from benchmarks.measuring import machine, seconds
from regionfeat.extract.image_extractor import ImageExtractor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    options = parser.parse_args()
    print(machine())
    predictor, detecting, detect = regionfeat.load_run(options.run), [], ImageExtractor._detect

    def timed(*arguments: object) -> object:
        found = []
        detecting.append(seconds(lambda: found.append(detect(*arguments))))
        return found[0]

    ImageExtractor._detect = timed
    totals = [seconds(lambda photo=photo: predictor.ask(photo, "What is on the table?")) for photo in options.photos]
    extra = [1000 * (total - part) for total, part in zip(totals, detecting, strict=True)][1:]
    print(f"Extraction {1000 * median(detecting):.0f} ms; the rest {median(extra):.0f} ms, at most {max(extra):.0f}")


if __name__ == "__main__":
    main()
