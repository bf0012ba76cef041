"""Annotations with planted relations, and stores to relate."""

import json

import numpy as np
from msgspec.structs import replace

from regionfeat.data.manifests.folders import STORE

NAMES = ("cat", "dog", "cup", "lamp")
PREDICATES = ("left of", "right of", "sniffs", "licks")
# Two words that no annotation has: one close to the dog, and one to the lamp.
VECTORS = "cat 1 0 0 .1\ndog 0 1 0 .1\ncup 0 0 1 0\nlamp 0 0 0 1\npuppy .1 .9 0 .1\nlantern 0 0 .1 .9\n"


def write_vrd(folder, name, images, seed, rule=None):
    """A dog sniffs the cup, and a cat is left or right of it. The lamp is related to nothing but itself."""
    random, annotations = np.random.default_rng(seed), {}
    for number in range(images):
        lefts, tops = random.permutation(4) * 100, random.integers(200, size=4)
        things = [
            {"category": category, "bbox": [top, top + 60, left, left + 60]}
            for category, (left, top) in enumerate(zip(lefts.tolist(), tops.tolist(), strict=True))
        ]
        said = rule(f"{name}{number}.jpg") if rule else int(lefts[0] > lefts[2])
        triples = [(0, said, 2), (1, 2, 2), *([(3, 2, 3)] if name == "train" else [])]
        annotations[f"{name}{number}.jpg"] = [
            {"subject": things[subject], "predicate": predicate, "object": things[target]}
            for subject, predicate, target in triples
        ]
    for file, content in (("objects", NAMES), ("predicates", PREDICATES), (f"annotations_{name}", annotations)):
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder / f"annotations_{name}.json"


def relabel(store, **fields):
    STORE.write_manifest(store, replace(STORE.read_manifest(store), **fields))
    return store
