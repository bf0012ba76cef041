"""An export's receipts: for each part, the sizes of the files that it wrote."""

from collections.abc import Iterable
from pathlib import Path

from regionfeat.data.exchange.mmf import data_file
from regionfeat.data.io.files import read_json, write_json
from regionfeat.data.io.locations import is_remote
from regionfeat.data.io.prefetch import in_threads
from regionfeat.data.manifests.folders import RECEIPTS

FINAL = "final"  # the receipt for a format's one file


def write_receipt(out: Path, part: int | str, names: Iterable[str]) -> None:
    write_json(out / RECEIPTS / str(part), _sizes(out, names))


def is_receipted(out: Path, part: int | str) -> bool:
    """Whether the part was written, and its files are still whole."""
    receipt = out / RECEIPTS / str(part)
    return receipt.exists() and _sizes(out, sizes := read_json(receipt)) == sizes


def lost_files(out: Path, parts: int) -> list[str]:
    """Those of a finished export that are gone or have shrunk. A format's one file may have been renamed."""
    if (out / RECEIPTS / FINAL).exists() or not (out / RECEIPTS).exists():
        return []
    receipts = sorted(receipt for receipt in (out / RECEIPTS).iterdir() if receipt.name.isdecimal())
    sizes = {name: size for receipt in receipts for name, size in read_json(receipt).items()}
    lost = sorted(name for name, size in sizes.items() if (_size(out / name) or 0) < size)
    if lost and any(path.stat().st_size == sum(sizes.values()) for path in out.glob("*.tsv")):
        return []  # The parts have been joined.
    return lost + ([f"{parts - len(receipts)} of its {parts} parts"] if len(receipts) < parts else [])


def _sizes(out: Path, names: Iterable[str]) -> dict[str, int | None]:
    paths = {name: out / name for name in names}
    return dict(zip(paths, (in_threads if is_remote(out) else map)(_size, paths.values()), strict=True))


def _size(path: Path) -> int | None:
    try:
        return data_file(path).stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
