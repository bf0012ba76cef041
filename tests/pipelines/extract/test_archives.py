"""An archive gives what its unpacked folder would."""

import random
import shutil
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import regionfeat
from benchmarks.archives import write_archive
from regionfeat.data.io.locations import location
from regionfeat.extract.images import tar_files
from regionfeat.extract.images.sources import find_images
from regionfeat.pages.photos import PhotoFinder, read_photo
from regionfeat.pipelines.extract import units
from tests.pipelines import jobs

KINDS = ("zip", "tar", "tar.gz", "parquet")
FILES = {f"photos/{number * 7 % 25:02}.jpg": random.Random(number).randbytes(900 + number) for number in range(25)}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def unpacked(extract, tmp_path):
    (tmp_path / "photos").mkdir()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    extract(tmp_path / "photos", "--out", tmp_path / "unpacked")
    return jobs.contents(tmp_path / "unpacked")[0]


@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_the_folder_and_resumes(extract, unpacked, tmp_path, out, kind):
    archive = write_archive(tmp_path / f"photos.{kind}", FILES)
    share = extract(archive, "--out", out, "--part", "1/2")
    done = len(regionfeat.open_store(out))
    assert (share.exit_code, 0 < done < 25) == (0, True)
    assert f"{25 - done} extracted, {done} already stored" in extract(archive, "--out", out, "--shard-size", 4).stdout
    assert jobs.contents(out) == (unpacked, [])
    assert "0 extracted, 25 already stored" in extract(archive, "--out", out).stdout
    assert "25 extracted" in extract(archive, "--out", out, "--overwrite").stdout
    assert jobs.contents(out) == (unpacked, [])


@pytest.mark.parametrize("kind", KINDS)
def test_from_a_bucket(extract, unpacked, tmp_path, out, bucket, kind):
    archive = write_archive(tmp_path / f"photos.{kind}", FILES)
    (location(bucket) / "shards" / archive.name).write_bytes(archive.read_bytes())
    assert "25 extracted" in extract(f"{bucket}/shards", "--out", out).stdout
    assert jobs.contents(out) == (unpacked, [])
    assert "0 extracted, 25 already stored" in extract(f"{bucket}/shards/{archive.name}", "--out", out).stdout


def test_loose_images_from_a_bucket(extract, unpacked, bucket, out):
    for name, content in FILES.items():
        (location(bucket) / name).write_bytes(content)
    assert "25 extracted" in extract(f"{bucket}/photos", "--out", out).stdout
    assert jobs.contents(out) == (unpacked, [])
    assert "0 extracted, 1 already stored" in extract(f"{bucket}/photos/00.jpg", "--root", bucket, "--out", out).stdout


def test_a_tar_that_must_be_streamed_is_streamed_once(extract, tmp_path, out, monkeypatch):
    opened, open_archive = [], tar_files.open_archive
    monkeypatch.setattr(tar_files, "open_archive", lambda *given: opened.append(given) or open_archive(*given))
    archive = write_archive(tmp_path / "photos.tar.gz", FILES)
    assert [extract(archive, "--out", out, "--shard-size", 4).exit_code for _ in range(2)] == [0, 0]
    assert len(opened) == 1


@pytest.mark.parametrize(("kind", "sizes"), [("parquet", [10, 10, 5]), ("tar.gz", [25]), ("tar", [9, 9, 7])])
def test_what_is_read_from_its_start_is_never_split_between_units(tmp_path, kind, sizes):
    images = find_images([write_archive(tmp_path / f"a.{kind}", FILES)]).images
    assert [len(unit.images) for unit in units.units_of(images, 9, {})] == sizes


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_other_members_are_counted(extract, tmp_path, out, kind):
    files = {"./a.JPG": b"a", "a.txt": b"", "a.json": b"", "__MACOSX/._a.jpg": b"", ".thumbs/a.jpg": b""}
    assert "1 extracted, 4 not images" in extract(write_archive(tmp_path / f"a.{kind}", files), "--out", out).stdout
    assert list(regionfeat.open_store(out)) == ["a.JPG"]


def test_a_folders_archives_are_read_only_if_it_has_no_loose_image(extract, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    write_archive(folder / "00000.tar", FILES)
    write_archive(folder / "annotations.zip", {"a.json": b"", "b.json": b""})
    pq.write_table(pa.table({"url": ["https://example.org/a.jpg"]}), folder / "00000.parquet")
    assert "25 extracted, 2 not images" in extract(folder, "--out", tmp_path / "archives").stdout
    (folder / "loose.jpg").write_bytes(b"loose")
    assert "1 extracted, 3 not images" in extract(folder, "--out", tmp_path / "loose").stdout


def test_a_damaged_member_fails_alone_and_is_done_once_mended(extract, unpacked, tmp_path, out):
    with zipfile.ZipFile(archive := tmp_path / "photos.zip", "w") as file:
        for name, content in FILES.items():
            file.writestr(name, content)
    whole, hurt = archive.read_bytes(), FILES["photos/07.jpg"]
    archive.write_bytes(whole.replace(hurt, bytes(len(hurt))))
    assert extract(archive, "--out", out).exit_code == 3
    [failure] = regionfeat.open_store(out).failed
    assert (failure.id, "CRC" in failure.reason) == ("photos/07.jpg", True)
    archive.write_bytes(whole)
    assert "1 extracted, 24 already stored" in extract(archive, "--out", out).stdout
    assert jobs.contents(out) == (unpacked, [])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_an_archive_cut_anywhere_is_reported_and_gives_no_wrong_record(extract, unpacked, tmp_path, out, kind, seed):
    (folder := tmp_path / "shards").mkdir()
    write_archive(folder / "good.zip", {"good.jpg": b"good"})
    archive = write_archive(folder / f"photos.{kind}", FILES)
    whole = archive.read_bytes()
    archive.write_bytes(whole[: 1536 * 5 if seed == 0 else random.Random(seed).randrange(len(whole) * 9 // 10)])
    assert extract(folder, "--out", out).exit_code == 3
    stored, failed = jobs.contents(out)
    assert f"shards/photos.{kind}" in dict(failed)
    assert all(records == unpacked[name] for name, records in stored.items() if name != "good.jpg")
    archive.write_bytes(whole)
    assert extract(folder, "--out", out).exit_code == 0
    assert (len(store := regionfeat.open_store(out)), store.failed) == (26, [])


def test_a_tars_damaged_header_costs_one_image(extract, tmp_path, out):
    archive = write_archive(tmp_path / "photos.tar", FILES)
    archive.write_bytes(archive.read_bytes().replace(b"photos/07.jpg", b"photos/XX.jpg"))
    assert "24 extracted, 1 failed" in extract(archive, "--out", out).stdout


@pytest.mark.parametrize("kind", KINDS)
def test_one_name_is_one_picture(extract, tmp_path, out, kind):
    (folder := tmp_path / "shards").mkdir()
    for name in "ab":
        write_archive(folder / f"{name}.{kind}", {"0.jpg": b"same"})
    assert "1 extracted" in extract(folder, "--out", out).stdout
    write_archive(folder / f"c.{kind}", {"0.jpg": b"another"})
    before = jobs.contents(out)
    assert "two images would have the id 0.jpg" in extract(folder, "--out", out).stderr
    assert jobs.contents(out) == before
    shutil.rmtree(out)
    assert "two images would have the id 0.jpg" in extract(folder, "--out", out).stderr
    assert "3 extracted" in extract(folder, "--root", folder, "--out", out, "--overwrite").stdout


def test_rows_without_a_path_go_by_their_number(extract, tmp_path, out):
    pq.write_table(pa.table({"key": ["a", "b"], "jpg": [b"a", None]}), tmp_path / "00000.parquet")
    extract(tmp_path / "00000.parquet", "--out", out)
    store = regionfeat.open_store(out)
    assert list(store) == ["00000.parquet/0"]
    assert dict(store.failed)["00000.parquet/1"].startswith("its row holds no bytes")


def test_lists_of_images_in_a_row_are_refused_by_name(extract, tmp_path, out):
    pq.write_table(pa.table({"pages": [[{"bytes": b"a", "path": "a.jpg"}]]}), tmp_path / "a.parquet")
    assert "a list of files in each row (pages)" in extract(tmp_path / "a.parquet", "--out", out).stderr


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seconds", [0, 1_700_000_000])
def test_namesakes_of_one_size_are_refused_and_leave_the_store_finished(extract, tmp_path, out, kind, seconds):
    for animal in ("cats", "dogs"):
        (tmp_path / animal).mkdir()
        files = {f"{number}.bmp": f"{animal}{number}".encode() for number in range(3)}
        write_archive(tmp_path / animal / f"00000.{kind}", files, seconds)
    extract(tmp_path / "cats", "--out", out)
    before = jobs.contents(out)
    assert "two images would have the id 0.bmp" in extract(tmp_path / "dogs", "--out", out).stderr
    assert (jobs.contents(out), regionfeat.open_store(out).gaps) == (before, {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_of_an_archive_is_no_other_picture(extract, unpacked, tmp_path, out, kind):
    extract(archive := write_archive(tmp_path / f"photos.{kind}", FILES), "--out", out)
    (tmp_path / "copy").mkdir()
    assert extract(shutil.copy(archive, tmp_path / "copy"), "--out", out).exit_code == 0
    assert jobs.contents(out) == (unpacked, [])


def test_a_streamed_tar_without_images_leaves_the_store_finished(extract, tmp_path, out):
    extract(write_archive(tmp_path / "a.zip", FILES), "--out", out)
    assert "no images in" in extract(write_archive(tmp_path / "b.tar.gz", {"a.txt": b""}), "--out", out).stderr
    assert regionfeat.open_store(out).gaps == {}


@pytest.mark.parametrize("kind", KINDS)
def test_a_listed_archive_that_is_missing_fails_alone(extract, tmp_path, out, kind):
    write_archive(tmp_path / "a.zip", FILES)
    (tmp_path / "list.txt").write_text(f"a.zip\nabsent.{kind}")
    assert "25 extracted, 1 failed" in extract(tmp_path / "list.txt", "--out", out).stdout


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_links_and_appended_files_are_read_as_tar_unpacks_them(extract, unpacked, tmp_path, out, mode):
    photos, archive = tmp_path / "photos", tmp_path / ("a.tar" if mode == "w" else "a.tgz")
    (photos / "hard.jpg").hardlink_to(photos / "01.jpg")
    (photos / "0 soft.jpg").symlink_to("02.jpg")
    (photos / "dangling.jpg").symlink_to("absent.jpg")
    with tarfile.open(archive, mode) as tar:
        tar.add(tmp_path / "photos/04.jpg", "photos/03.jpg")
        tar.inodes.clear()
        tar.add(photos, "photos")
    expected = {
        **unpacked,
        "photos/hard.jpg": unpacked["photos/01.jpg"],
        "photos/0 soft.jpg": unpacked["photos/02.jpg"],
    }
    for _ in range(2):
        extract(archive, "--out", out)
        stored, failed = jobs.contents(out)
        assert (stored, list(dict(failed))) == (expected, ["photos/dangling.jpg"])


@pytest.mark.parametrize("name", ["urls.txt", "urls.tsv", "urls.parquet"])
def test_web_addresses_are_refused(extract, tmp_path, out, name):
    address = "https://example.org/a.jpg"
    (tmp_path / "urls.txt").write_text(address)
    (tmp_path / "urls.tsv").write_text(f"a cat\t{address}")
    pq.write_table(pa.table({"URL": [address]}), tmp_path / "urls.parquet")
    assert ("img2dataset" in extract(tmp_path / name, "--out", out).stderr, out.exists()) == (True, False)


@pytest.mark.parametrize("kind", KINDS)
def test_pages_find_the_photos(seeded_weights, pictures, tmp_path, out, kind):
    archive = write_archive(tmp_path / f"a.{kind}", {path.name: path.read_bytes() for path in pictures[:2]})
    regionfeat.extract_images(archive, out, weights=seeded_weights, grid=1, size=64, workers=0)
    finder = PhotoFinder(store := regionfeat.open_store(out), None)
    assert [finder.photo(store[path.name]) for path in pictures[:2]] == list(map(read_photo, pictures[:2]))
    (tmp_path / "moved").mkdir()
    regionfeat.write_page(out, tmp_path / "page.html", photos=archive.rename(tmp_path / "moved" / archive.name))
    assert read_photo(pictures[0]).uri in (tmp_path / "page.html").read_text()


def test_a_folder_in_a_bucket_may_be_named_like_a_table(extract, tmp_path, out, bucket):
    (location(bucket) / "all.parquet/part-0.parquet").write_bytes(
        write_archive(tmp_path / "a.parquet", FILES).read_bytes()
    )
    assert "25 extracted" in extract(f"{bucket}/all.parquet", "--out", out).stdout
