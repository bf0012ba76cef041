"""The public transforms, between a user's own steps."""

import pickle
import shutil
import uuid
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from msgspec.structs import replace

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.fingerprint import Fingerprint
from regionfeat.data.manifests.folders import RELATION_RUN
from regionfeat.graphs.relations import source
from regionfeat.pipelines.extract.job import ExtractJob
from regionfeat.pipelines.runners.job import release_model
from regionfeat.pipelines.transforms import ExtractRegions, ExtractToStore
from tests.builders import assert_same_regions


def keep(result, folder):
    (Path(folder) / uuid.uuid4().hex).write_bytes(pickle.dumps(result))


def results(transform, elements, folder, runner="embedded"):
    if runner in ("embedded", "portable"):
        pipeline = beam.Pipeline("FnApiRunner", options=PipelineOptions([]))
    else:
        from apache_beam.runners.dask.dask_runner import DaskRunner

        flags = [f"--dask_client_address={runner}", "--dask_partition_size=2"]
        pipeline = beam.Pipeline(DaskRunner(), options=PipelineOptions(flags))
    (folder := folder / uuid.uuid4().hex).mkdir()
    wanted = pipeline | beam.Create(elements) | beam.Filter(lambda element: "unwanted" not in str(element)[-20:])
    _ = wanted | transform | beam.Map(keep, str(folder))
    if runner == "portable":
        proto = pipeline.to_runner_api()
        pipeline = beam.Pipeline.from_runner_api(
            type(proto).FromString(proto.SerializeToString()), pipeline.runner, PipelineOptions([])
        )
    try:
        (run := pipeline.run()).wait_until_finish()
        if hasattr(run, "client"):  # Beam leaves it open.
            run.client.close()
    finally:
        release_model()
    return {(result := pickle.loads(path.read_bytes())).id: result for path in folder.iterdir()}


@pytest.fixture(scope="module")
def expected(seeded_weights, pictures, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected") / "store"
    regionfeat.extract_images(pictures[:2], out, weights=seeded_weights, grid=2, size=64, workers=0)
    return regionfeat.open_store(out)


@pytest.mark.parametrize("runner", ["embedded", "portable", "dask"])
def test_a_users_pipeline_gives_what_the_command_does(request, runner, expected, seeded_weights, pictures, tmp_path):
    if runner == "dask":
        runner = request.getfixturevalue("cluster").address
    settings = {"weights": seeded_weights, "grid": 2, "size": 64}
    first, second = pictures[:2]
    elements = [str(first), (second.name, second.read_bytes()), ("bad", b"no image"), "/unwanted.jpg", "/absent.jpg"]

    found = results(ExtractRegions(**settings), elements, tmp_path, runner)
    assert found.pop("bad") == regionfeat.Failure("bad", "not an image in a supported format")
    assert found.pop("absent.jpg").reason == "No such file or directory"
    assert found.keys() == set(expected)
    for image_id, regions in found.items():
        assert regions.features == pytest.approx(expected[image_id].features, rel=0.01, abs=0.01)
        assert regions.objects == expected[image_id].objects

    statuses = results(ExtractToStore(tmp_path / "store", **settings), elements, tmp_path, runner)
    outcomes = {first.name: "stored", second.name: "stored", "bad": "failed", "absent.jpg": "failed"}
    assert {image_id: status.status for image_id, status in statuses.items()} == outcomes
    store = regionfeat.open_store(tmp_path / "store")
    assert (store.fingerprint, store.gaps, len(store.failed)) == (expected.fingerprint, {}, 2)
    for image_id, regions in found.items():
        assert_same_regions(store[image_id], regions)


def test_a_store_is_added_to_and_keeps_one_picture_for_an_id(seeded_weights, pictures, tmp_path):
    def store(*elements):
        transform = ExtractToStore(tmp_path / "store", weights=seeded_weights, grid=2, size=64)
        return sorted(status.status for status in results(transform, list(map(str, elements)), tmp_path).values())

    assert store(pictures[0]) == ["stored"]
    assert store(*pictures[:2]) == ["already stored", "stored"]
    (namesake := tmp_path / pictures[0].name).write_bytes(pictures[2].read_bytes())
    with pytest.raises((RegionfeatError, RuntimeError), match="two images would have the id"):
        store(namesake)


def test_only_a_pipeline_with_the_same_input_finishes_one_that_died(seeded_weights, pictures, tmp_path, monkeypatch):
    def store(*elements):
        transform = ExtractToStore(tmp_path / "store", weights=seeded_weights, grid=2, size=64)
        results(transform, list(map(str, elements)), tmp_path)
        return regionfeat.open_store(tmp_path / "store").gaps

    with monkeypatch.context() as patch:
        patch.setattr("regionfeat.pipelines.extract.job.StoreWriter", None)
        with pytest.raises((TypeError, RuntimeError), match="NoneType"):
            store(*pictures[:2])
    assert "was stopped before its end" in str(store(pictures[2]))
    assert store(*pictures[:2]) == {}


def test_two_transforms_load_one_model_each(seeded_weights, pictures, monkeypatch):
    loads, load = [], ExtractJob.load_model
    monkeypatch.setattr(ExtractJob, "load_model", lambda job: loads.append(job.token) or load(job))
    monkeypatch.setattr("regionfeat.pipelines.transforms._IMAGES_AT_ONCE", 1)
    with beam.Pipeline("FnApiRunner", options=PipelineOptions([])) as pipeline:
        paths = pipeline | beam.Create(list(map(str, pictures[:3])), reshuffle=False)
        for grid in (1, 2):
            _ = paths | f"Grid of {grid}" >> ExtractRegions(weights=seeded_weights, grid=grid, size=64)
    release_model()
    assert len(loads) == 2


def test_a_relation_run_of_another_detector_is_refused(seeded_weights, pictures, tmp_path):
    run = shutil.copytree(Path(source.__file__).with_name("builtin"), tmp_path / "run")
    manifest = RELATION_RUN.read_manifest(run)
    RELATION_RUN.write_manifest(run, replace(manifest, detector=Fingerprint(detector="another")))
    transform = ExtractRegions(weights=seeded_weights, grid=2, size=64, relations=run)
    with pytest.raises((RegionfeatError, RuntimeError), match="another detector's features"):
        results(transform, [str(pictures[0])], tmp_path)
