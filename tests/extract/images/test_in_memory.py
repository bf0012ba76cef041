"""An image in memory gives what its file gives."""

import io
import os

import numpy as np
import pytest
from PIL import Image

import regionfeat
from regionfeat.data.errors import UnreadableImageError
from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.in_memory import own_copy

PIXELS = np.random.default_rng(0).integers(256, size=(24, 40, 4), dtype=np.uint8)


@pytest.fixture(scope="module")
def extractor(detr_weights):
    return regionfeat.Extractor(detr_weights, size=64, regions=4, device="cpu")


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("jpg", "RGB"), ("jpg", "L"), ("jpg", "CMYK"), ("png", "RGBA"), ("png", "P"), ("png", "LA"), ("tif", "L")],
)
def test_a_pil_image_is_turned_and_converted_as_its_file_is_and_left_as_it_was(tmp_path, suffix, mode):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / f"x.{suffix}", exif=exif)
    expected = decode_image(path)
    assert expected.shape == (40, 24, 3)
    with Image.open(path) as unread, Image.open(io.BytesIO(path.read_bytes())) as loaded:
        before = loaded.tobytes(), loaded.size, loaded.mode, dict(loaded.info), dict(loaded.getexif())
        for image in (unread, loaded, loaded):
            np.testing.assert_array_equal(decode_image(own_copy(image)), expected)
        assert (loaded.tobytes(), loaded.size, loaded.mode, loaded.info, dict(loaded.getexif())) == before
        unread.load()


def test_a_pil_images_own_frame_and_changes_count(tmp_path):
    first, second = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    first.save(tmp_path / "x.tif", save_all=True, append_images=[second])
    with Image.open(tmp_path / "x.tif") as image:
        image.putpixel((0, 0), (1, 2, 3))
        assert decode_image(own_copy(image))[0, 0].tolist() == [1, 2, 3]
        image.seek(1)
        assert decode_image(own_copy(image))[0, 0].tolist() == [0, 0, 255]


def test_every_form_gives_the_files_regions(extractor, pictures):
    content, expected = pictures[0].read_bytes(), extractor(pictures[0])
    (written := io.BytesIO()).write(content)
    bgr = decode_image(content)[..., ::-1].copy()
    bgr.flags.writeable = False
    with pictures[0].open("rb") as file, Image.open(pictures[0]) as picture:
        found = list(extractor.map([content, file, written, picture, picture.copy(), bgr[..., ::-1]]))
        assert (file.tell(), written.tell()) == (0, len(content))
    assert [regions.id for regions in found] == ["image", expected.id, "image", expected.id, "image", "image"]
    for regions in found:
        np.testing.assert_array_equal(regions.features, expected.features)
        np.testing.assert_array_equal(regions.boxes, expected.boxes)


def test_a_stream_is_read_from_where_it_is():
    reading, writing = os.pipe()
    os.write(writing, b"abc")
    os.close(writing)
    with open(reading, "rb") as stream:
        assert own_copy(stream) == b"abc"


def test_a_generator_may_fill_one_array_again(extractor):
    def frames(frame):
        for value in (0, 255):
            frame[:] = value
            yield frame

    [black, _] = extractor.map(frames(np.empty((32, 32, 3), np.uint8)))
    np.testing.assert_array_equal(black.features, extractor(np.zeros((32, 32, 3), np.uint8)).features)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (PIXELS[..., :3] / 255, r"float64 \(24, 40, 3\); scale it"),
        (PIXELS[..., :3].transpose(2, 0, 1), "channels last"),
        (PIXELS, "grey or RGBA"),
        (PIXELS[:0, :, :3], r"uint8 \(0, 40, 3\)"),
        (io.StringIO("x"), '"rb"'),
        (None, "NoneType is not an image"),
    ],
)
def test_anything_else_fails_alone_and_says_why(extractor, image, words):
    with pytest.raises(UnreadableImageError, match=words):
        extractor(image)
    [(given, error), (_, regions)] = extractor.outcomes([image, PIXELS[..., :3]])
    assert (given is image, type(error), len(regions)) == (True, UnreadableImageError, 4)
