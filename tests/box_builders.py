"""Random boxes for the readers' tests to write and read back."""

import numpy as np

from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.annotations.image_ids import image_stem

SIZE = (320, 240)
NAMES = ["cat", "traffic light", "no"]


def draw_scenes(seed):
    """For each image's stem, its objects' names and their corners in pixels."""
    random = np.random.default_rng(seed)

    def draw_object():
        xs, ys = (sorted(random.choice(side + 1, 2, replace=False).tolist()) for side in SIZE)
        return NAMES[random.integers(len(NAMES))], [xs[0], ys[0], xs[1], ys[1]]

    return {f"photo {number}": [draw_object() for _ in range(random.integers(1, 6))] for number in range(8)}


def assert_read_as(path, scenes):
    images = read_annotated_images(path)
    assert [image_stem(image.reference) for image in images] == list(scenes)
    for image, objects in zip(images, scenes.values(), strict=True):
        names, boxes = zip(*objects, strict=True)
        assert image.names == names
        np.testing.assert_allclose(image.boxes * (SIZE * 2 if image.in_shares else 1), boxes, atol=0.01)
    return images
