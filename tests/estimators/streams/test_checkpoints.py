"""A stream that is killed resumes to the same answer, and only from its own checkpoint."""

import signal
import subprocess
import sys
import zipfile
from collections.abc import Sequence

import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import jaxreg
from jaxreg import MBGD, Lasso, LassoCV, Ridge
from jaxreg.datasets import stream_regression

CHUNKS = stream_regression(400, 4, chunk_size=40)[0]
MODELS = [
    LassoCV(alphas=12, cv=4, degree=2),
    Lasso(0.1, solver="sgd"),
    Ridge(solver=MBGD(optimizer=optax.adam(0.05), batch_size=8)),
]
STALLING = """
import sys
import optax
from jaxreg import MBGD, LassoCV, Ridge
from jaxreg.datasets import stream_regression

chunks = stream_regression(400, 4, chunk_size=40)[0]

def stalling():
    yield from chunks[:6]
    print("stalled", flush=True)
    sys.stdin.read()

adam = Ridge(solver=MBGD(optimizer=optax.adam(0.05), batch_size=8))
adam.fit_stream(chunks[:3], sys.argv[2])
LassoCV(alphas=12, cv=4, degree=2).fit_stream(stalling(), sys.argv[1], checkpoint_seconds=0)
"""


class Watched(Sequence):
    def __init__(self):
        self.made = []

    def __len__(self):
        return len(CHUNKS)

    def __getitem__(self, index):
        self.made.append(index)
        return CHUNKS[index]


def test_a_killed_process_resumes_to_the_same_answer(tmp_path):
    files = tmp_path / "exact", tmp_path / "adam"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STALLING, *files], **pipes) as process:
        assert process.stdout.readline() == "stalled\n"
        process.kill()
        assert process.wait() == -signal.SIGKILL
    for model, file, done in zip(MODELS[::2], files, (6, 3), strict=True):
        resumed = clone(model).fit_stream(chunks := Watched(), file)
        assert chunks.made == [0, *range(done - 1, 10)]
        assert_array_equal(resumed.coef_, clone(model).fit_stream(CHUNKS).coef_)


@pytest.mark.parametrize("model", MODELS, ids=["exact", "auto", "adam"])
def test_a_failed_stream_resumes_and_a_finished_one_is_not_fitted_twice(model, tmp_path):
    with pytest.raises(ValueError, match="chunk 4"):
        clone(model).fit_stream([*CHUNKS[:4], None], tmp_path / "state")
    wanted = clone(model).fit_stream(CHUNKS).predict(CHUNKS[0][0])
    for _ in range(2):
        resumed = clone(model).fit_stream(iter(CHUNKS), tmp_path / "state")
        assert_array_equal(resumed.predict(CHUNKS[0][0]), wanted)
    assert [file.name for file in tmp_path.iterdir()] == ["state"]


@pytest.mark.parametrize("model", MODELS[:2], ids=["exact", "auto"])
def test_a_saved_model_carries_on(model, tmp_path):
    jaxreg.save(clone(model).fit_stream(CHUNKS[:9]), tmp_path / "model")
    carried = jaxreg.load(tmp_path / "model").partial_fit(*CHUNKS[9])
    assert_array_equal(carried.coef_, clone(model).fit_stream(CHUNKS).coef_)


def with_one_value_changed():
    chunks = list(CHUNKS)
    chunks[2][0][17, 1] += 1e-9
    return chunks


@pytest.mark.parametrize(
    ("model", "chunks", "cause"),
    [
        (Lasso(), lambda: CHUNKS, "the estimator differs"),
        (Ridge(2.0), lambda: CHUNKS, "alpha differs"),
        (Ridge(), lambda: stream_regression(400, 4, chunk_size=40, seed=1)[0], "chunks differ"),
        (Ridge(), lambda: iter(CHUNKS[5:]), "chunk 0 differs"),
        (Ridge(), with_one_value_changed, "chunks differ"),
        (Ridge(), lambda: iter(CHUNKS[:3]), "holds 5 chunks"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_left_alone(model, chunks, cause, tmp_path):
    Ridge().fit_stream(CHUNKS[:5], file := tmp_path / "state")
    before = file.read_bytes()
    with pytest.raises(ValueError, match=f"different fit: .*{cause}"):
        model.fit_stream(chunks(), file)
    assert file.read_bytes() == before
    assert not hasattr(model, "n_features_in_")


def test_an_optimiser_with_other_settings_is_another_fit(tmp_path):
    clone(MODELS[2]).fit_stream(CHUNKS[:1], tmp_path / "state")
    other = Ridge(solver=MBGD(optimizer=optax.adam(0.06), batch_size=8))
    with pytest.raises(ValueError, match="solver differs"):
        other.fit_stream(CHUNKS, tmp_path / "state")


def test_the_file_holds_no_pickle_and_no_other_file_is_overwritten(tmp_path):
    Ridge().fit_stream(CHUNKS, file := tmp_path / "state")
    with zipfile.ZipFile(file) as archive:
        document, *arrays = archive.namelist()
        assert b'"version"' in archive.read(document)
        assert all(
            np.load(archive.open(name), allow_pickle=False).dtype != object for name in arrays
        )
    jaxreg.save(Ridge(), tmp_path / "model")
    for contents in (file.read_bytes()[:-50], (tmp_path / "model").read_bytes(), b"notes"):
        file.write_bytes(contents)
        with pytest.raises(ValueError, match="checkpoint"):
            Ridge().fit_stream(CHUNKS, file)
        assert file.read_bytes() == contents


def test_a_path_that_cannot_be_written_shows_at_the_first_chunk(tmp_path):
    chunks = iter(CHUNKS)
    with pytest.raises(FileNotFoundError):
        Ridge().fit_stream(chunks, tmp_path / "missing" / "state")
    assert len(list(chunks)) == 9
