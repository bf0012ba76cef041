"""`ask`: a run's answer to one question about a new photo."""

import os
from typing import Any

from regionfeat.extract.images.decoding import decode_image
from regionfeat.extract.images.in_memory import ImageLike, naming, own_copy
from regionfeat.prediction.new_questions import require_words
from regionfeat.prediction.replies import Reply


def ask_question(run: str | os.PathLike[str], image: ImageLike, question: str, **options: Any) -> Reply:
    """Answer a question about an image, which is extracted as the run's training images were.

    Each call loads the run and its detector. `load_run` does that once for many.

    Args:
        run: a trained run.
        image: a path, a file's bytes, an open file, a PIL image, or RGB uint8 (H, W, 3) in numpy.
        question: at most 2,000 characters.
        options: `head`, `weights`, `device`, `parser` and `relations`, as for `load_run`.
    """
    require_words(question)
    with naming(image):
        decode_image(copy := own_copy(image))

    from regionfeat.prediction.predictor import load_run  # Here, so that a mistaken call is refused before torch loads.

    return load_run(run, task="answering", **options).ask(copy, question)
