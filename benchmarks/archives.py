"""`extract` on a folder of photos, and on the same photos in a zip, a tar and a Parquet file."""

import argparse
import io
import tarfile
import tempfile
import zipfile
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

import regionfeat
from benchmarks.measuring import machine, time_command
from regionfeat.extract.settings import DETR_WEIGHTS

_ROUNDS = 3


def write_archive(path: Path, files: dict[str, bytes], seconds: int = 0) -> Path:
    """Of the kind that its name says. Parquet is in Hugging Face's layout."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix == ".parquet":
        rows = [{"bytes": content, "path": name} for name, content in files.items()]
        pq.write_table(pa.table({"image": rows}), path, row_group_size=10)
    else:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
            for name, content in files.items():
                (member := tarfile.TarInfo(name)).size = len(content)
                member.mtime = seconds
                tar.addfile(member, io.BytesIO(content))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--weights", default=DETR_WEIGHTS)
    parser.add_argument("--size", default="256", help="A small one leaves reading the most to account for.")
    options = parser.parse_args()
    files = {f"{options.photos.name}/{path.name}": path.read_bytes() for path in sorted(options.photos.glob("*.jpg"))}
    print(f"{machine()}\n\n| {len(files)} photos in | Seconds | Against the folder | Same records |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        archives = [write_archive(Path(name, f"photos.{kind}"), files) for kind in ("zip", "tar", "parquet")]
        sources, records = (options.photos, *archives), {}
        seconds: dict[Path, list[float]] = {source: [] for source in sources}
        for number, source in enumerate(sources * _ROUNDS):
            out = Path(name, f"{number}.store")
            run = time_command("extract", source, "--out", out, "--weights", options.weights, "--size", options.size)
            seconds[source].append(run.seconds)
            records[source] = list(map(regionfeat.open_store(out).checksums, files))
        for source, times in seconds.items():
            ratio, same = median(times) / median(seconds[options.photos]), records[source] == records[options.photos]
            print(f"| {source.suffix or 'a folder'} | {median(times):.1f} | {ratio:.2f}x | {same} |")


if __name__ == "__main__":
    main()
