from regionfeat.data.io.files import temporary_path
from regionfeat.data.manifests.folders import STORE


def test_a_job_that_outlives_a_worker_sweeps_its_file(tmp_path):
    with STORE.claim(tmp_path):
        (tmp_path / "shards").mkdir()
        (sealed := tmp_path / "shards" / "sealed.lmdb").touch()
        temporary_path(sealed.parent).touch()
    assert list(sealed.parent.iterdir()) == [sealed]
