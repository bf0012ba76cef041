"""Finding, naming and decoding image files."""

import io
import os
import re

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile, PngImagePlugin

from regionfeat.data.errors import RegionfeatError, UnreadableImageError
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.sources import find_images


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in (
        "a/val/1.jpg",
        "a/val/deep/2.PNG",
        "a/val/notes.txt",
        "a/val/._1.jpg",
        "a/.thumbs/1.jpg",
        "b/val/1.jpg",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ids(*inputs, root=None):
    return [image.id for image in find_images(inputs, root).images]


def test_ids_are_named_as_cp_would(tree):
    assert ids("a/val/") == ["val/1.jpg", "val/deep/2.PNG"]
    assert ids("a/val/deep/2.PNG") == ["2.PNG"]
    assert ids("a/val", "b/val", root=".") == ["a/val/1.jpg", "a/val/deep/2.PNG", "b/val/1.jpg"]
    assert ids("a/val", "a/val") == ids("a/val")
    assert find_images(["a"]).skipped == 3


def test_a_listed_path_keeps_its_spelling(tree):
    (tree / "b/list.txt").write_bytes(b'\xef\xbb\xbfa/val/1.jpg\r\n\r\n"val/1.jpg"\r\n')
    found = find_images(["b/list.txt"]).images
    assert [(image.id, image.path) for image in found] == [
        ("a/val/1.jpg", str(tree / "a/val/1.jpg")),
        ("val/1.jpg", str(tree / "b/val/1.jpg")),
    ]


def test_two_images_with_one_id_are_refused(tree):
    with pytest.raises(RegionfeatError, match=r"id val/1\.jpg.*--root"):
        ids("a/val", "b/val")


def test_link_loops_end_and_odd_bytes_are_escaped(tree):
    (tree / "b/val/loop").symlink_to(tree / "b")
    (tree / "b" / os.fsdecode(b"caf\xe9.jpg")).touch()
    assert ids("b") == ["b/caf\\xe9.jpg", "b/val/1.jpg"]


@pytest.mark.parametrize(("name", "mode"), [("x.png", "RGB"), ("x.tif", "RGB"), ("x.tif", "L"), ("x.tif", "RGBA")])
def test_exif_rotation_is_applied(tmp_path, name, mode):
    upright = np.random.default_rng(0).integers(256, size=(4, 6, 1), dtype=np.uint8).repeat(3, axis=2)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).convert(mode).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(decode_image(tmp_path / name), upright)


def test_unreadable_exif_is_passed_over(tmp_path):
    Image.new("RGB", (3, 2), "red").save(tmp_path / "x.png", exif=b"Exif\0\0nonsense")
    assert decode_image(tmp_path / "x.png")[0, 0].tolist() == [255, 0, 0]


def test_sixteen_bits_are_scaled_and_transparency_is_white(tmp_path):
    Image.fromarray(np.array([[0, 100 * 257, 9]], np.uint16)).save(tmp_path / "deep.png", transparency=9)
    assert decode_image(tmp_path / "deep.png")[0].tolist() == [[0] * 3, [100] * 3, [255] * 3]
    Image.fromarray(np.array([[[9, 9, 9, 0], [1, 2, 3, 255]]], np.uint8)).save(tmp_path / "clear.png")
    assert decode_image(tmp_path / "clear.png")[0].tolist() == [[255] * 3, [1, 2, 3]]


def test_encodings_of_one_photo_agree(real_data):
    found = find_images([real_data / "awkward-images"]).images
    pixels = {image.id: decode_image(image.path).astype(int) for image in found}
    assert len(pixels) == 30
    first, *others = (picture for name, picture in pixels.items() if "/exif/" in name)
    assert max(np.abs(other - first).mean() for other in others) < 5


@pytest.mark.parametrize(("kept", "reason"), [(0, "empty"), (2, "not an image"), (1500, "truncated")])
def test_a_damaged_file_gives_its_reason(tmp_path, pictures, kept, reason):
    (tmp_path / "x.jpg").write_bytes(pictures[0].read_bytes()[:kept])
    with pytest.raises(UnreadableImageError, match=reason):
        decode_image(tmp_path / "x.jpg")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(options, mode):
    random, file = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(random.integers(256, size=(43, 57, 3), dtype=np.uint8)).convert(mode).save(file, "JPEG", **options)
    whole = file.getvalue()
    for lacking in (1, 2):
        np.testing.assert_array_equal(decode_image(whole[:-lacking]), decode_image(whole))
    between_scans = [marker.start() for marker in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", whole)]
    for kept in (*between_scans, *random.integers(len(whole) - 6, size=20), len(whole) - 6):
        with pytest.raises(UnreadableImageError):
            decode_image(whole[:kept])
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("large", ["icc_profile", "pnginfo"])
def test_a_png_with_large_metadata_is_read_upright_unless_cut_short(large):
    upright, file = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8), io.BytesIO()
    exif, notes = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    notes.add_itxt("XML:com.adobe.xmp", " " * 3_000_000, zip=True)
    metadata = {"icc_profile": bytes(3_000_000), "pnginfo": notes}
    Image.fromarray(np.rot90(upright)).save(file, "PNG", exif=exif, **{large: metadata[large]})
    np.testing.assert_array_equal(decode_image(file.getvalue()), upright)
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode_image(file.getvalue()[:-1000])
    with pytest.raises(ValueError, match="too large"):  # Pillow's own limit stands for other callers.
        Image.open(file)


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_phone_formats_are_read_upright(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    upright = np.zeros((96, 64, 3), np.uint8)
    upright[:48, :, 0], upright[:, :32, 2] = 250, 200
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"x.{suffix}", exif=exif.tobytes())
    [image] = find_images([tmp_path]).images
    assert np.abs(decode_image(image.path).astype(int) - upright).mean() < 8


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("side", "reason"), [(15_000, "truncated|not enough"), (16_000, "250 mega"), (60_000, "250 mega")]
)
def test_a_huge_image_is_refused_from_its_header(tmp_path, side, reason):
    (tmp_path / "x.pbm").write_bytes(f"P4 {side} {side} ".encode())
    with pytest.raises(UnreadableImageError, match=reason):
        decode_image(tmp_path / "x.pbm")


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "x.jpg")
    with pytest.raises(UnreadableImageError, match="not a regular file"):
        decode_image(tmp_path / "x.jpg")
