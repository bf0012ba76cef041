"""Files in a bucket, and what happens when it fails."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from regionfeat.data.errors import SettingError, StorageError
from regionfeat.data.io.files import create_file, remove, write_json
from regionfeat.data.io.locations import follow_reference, location, reference_to
from tests.builders import make_regions, make_store, write_tsv
from tests.processes import modules_loaded_by


def test_only_the_first_creator_succeeds(bucket):
    path = location(bucket) / "file"
    assert [create_file(path, content) for content in (b"first", b"second")] == [True, False]
    assert path.read_bytes() == b"first"


def test_odd_names_are_no_patterns(bucket):
    root = location(bucket)
    for name in ("a[1]/x y#.json", "a1/x.json", "a[1]-more/x.json"):
        write_json(root / name, 1)
    assert list((root / "a[1]").iterdir()) == [root / "a[1]" / "x y#.json"]
    remove(root / "a[1]")
    assert sorted(root.sizes()) == ["a1/x.json", "a[1]-more/x.json"]


def test_no_credential_is_pickled_or_taken_in_a_url(bucket, bucket_server):
    (path := location(f"{bucket}/x")).exists()
    assert pickle.loads(pickled := pickle.dumps(path)) == path
    assert bucket_server.secret.encode() not in pickled
    assert bucket_server.key.encode() not in pickled
    for url in ("s3://key:hunter2@bucket/x", "s3://key:hunter2/more@bucket/x", "s3://bucket/x?Signature=hunter2"):
        with pytest.raises(SettingError) as refusal:
            location(url)
        assert "hunter2" not in str(refusal.value)


def test_references_are_relative_only_within_one_place(bucket, tmp_path):
    root = location(bucket)
    for target, folder, expected in [
        (root / "a/store", root / "b/dataset", "../../a/store"),
        (root, root / "dataset", ".."),
        (root / "store", tmp_path, f"{bucket}/store"),
        (root / "store", location("s3://other/dataset"), f"{bucket}/store"),
        (tmp_path, root / "dataset", str(tmp_path)),
    ]:
        assert reference_to(target, folder) == expected
        assert str(follow_reference(expected, folder)) == str(target)


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        ({}, "s3://no-such-bucket", "there is no bucket no-such-bucket"),
        ({}, "s3://no such bucket", "is not a valid address"),
        ({"AWS_ACCESS_KEY_ID": "someone-else"}, None, "is denied"),
        ({"AWS_SECRET_ACCESS_KEY": "someone-else"}, None, "is denied"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, None, "there are no credentials"),
    ],
)
def test_a_refusal_is_one_line(bucket, cli, monkeypatch, tmp_path, changes, name, words):
    for variable, value in changes.items():
        monkeypatch.setenv(variable, value)
    url = f"{name or bucket}/store"
    for command in (["inspect", url], ["import", write_tsv(tmp_path / "f.tsv", [1]), "--out", url]):
        result = cli(*command)
        assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
        assert words in result.output
        assert "someone-else" not in result.output


def test_an_outage_is_waited_out_and_is_never_taken_for_absence(bucket, bucket_server, monkeypatch):
    write_json(path := location(bucket) / "folder" / "old.json", 1)
    with ThreadPoolExecutor() as pool:
        with bucket_server.killed():
            with monkeypatch.context() as patch:
                patch.setenv("REGIONFEAT_RETRY_SECONDS", "0")
                for look in (path.is_file, lambda: list(path.parent.iterdir())):
                    with pytest.raises(StorageError, match=f"{bucket_server.address} has not answered"):
                        look()
            writing, reading = pool.submit(write_json, path.with_name("new.json"), 2), pool.submit(path.read_bytes)
            time.sleep(1)
            assert not writing.done()
        writing.result()
        assert (reading.result(), path.with_name("new.json").read_bytes()) == (b"1\n", b"2\n")


def test_a_killed_job_s_uploads_are_swept_and_a_live_one_s_are_not(tmp_path):
    code = "from regionfeat.data.io.scratch import scratch_folder; print(scratch_folder(), flush=True); input()"
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, **options) as first:
        folder = Path(first.stdout.readline().strip())
        subprocess.run([sys.executable, "-c", code], input="\n", check=True, **options)
        assert list(tmp_path.iterdir()) == [folder]
        first.send_signal(signal.SIGKILL)
    subprocess.run([sys.executable, "-c", code], input="\n", check=True, **options)
    assert list(tmp_path.iterdir()) == []


def test_local_work_loads_no_remote_library(tmp_path):
    store = str(make_store(tmp_path / "store", [make_regions("x")]))
    code = f"from regionfeat.cli import main; main(['inspect', {store!r}], standalone_mode=False)"
    assert not modules_loaded_by(code) & {"fsspec", "upath", "s3fs"}
