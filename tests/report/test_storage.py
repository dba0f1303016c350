"""run.json, and the folder around it."""

import json

import pytest

from atf import FormatError, UsageError
from atf._report import html, storage
from atf._report.folders import SUMMARY, RunFolder
from atf._report.record import Attempt, Build, Case, Failure, Judgement, Run, Ticket, Verdict


def sample(evidence="folder"):
    attempt = Attempt("failed", [Failure("call", message="é \udcff\n")], evidence=evidence)
    case = Case(
        "a.py::t", [attempt], [Ticket(1), Ticket("X-2", ["24.11.1"])], Judgement("x", "bad")
    )
    return Run([Build("24.11.5", "24.11.5", tests=[case, Case("a.py::never")])])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_reads_back_however_it_was_saved(tmp_path, encoding):
    run = sample()
    run.verdict = Verdict("fail", "bad", ["why"])
    text = storage.dumps(run).replace('"builds"', '"added later": 1, "builds"')
    (tmp_path / "run.json").write_text(text, encoding=encoding, newline="\r\n")
    assert storage.read(tmp_path) == run


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "has format 2, and this slurm-atf reads 1"),
        ('"format": 1,', "", 'no "format" number'),
        ('"failed"', '"FAILED?"', r"builds\[0\].tests\[0\].attempts\[0\].outcome must be one of"),
        ('"name": "24.11.5",', "", r"builds\[0\].name is missing"),
        ('"version": "24.11.5"', '"version": "new"', "run.json is damaged: 'new' is not"),
        ('"warp": 1.0', '"warp": NaN', "warp must be a number"),
        ('"warp": 1.0', '"warp": true', "warp must be a number"),
        ('"interrupted": false', '"interrupted": "no"', "must be true or false"),
        ('"folder"', '"../../etc"', "outside the run's folder"),
        ('"folder"', '"/etc"', "outside the run's folder"),
        ('"builds": [', '"builds": [[', "JSON is broken at line"),
        pytest.param('"builds": [', '"builds": ' + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_damaged_record_is_refused_with_the_place(tmp_path, old, new, complaint):
    (tmp_path / "run.json").write_text(storage.dumps(sample()).replace(old, new))
    with pytest.raises(FormatError, match=complaint):
        storage.read(tmp_path)


def test_a_missing_empty_or_endless_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"No such file.*--atf-artifacts"):
        storage.read(tmp_path)
    (tmp_path / "run.json").touch()
    with pytest.raises(FormatError, match="it is empty"):
        storage.read(tmp_path)
    monkeypatch.setattr(storage, "MOST_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="larger than 1 MiB"):
        storage.read(tmp_path / "/dev/zero")


def test_a_new_run_keeps_the_last_one_and_all_that_is_not_ours(tmp_path):
    (tmp_path / "mine").mkdir()
    for number in range(3):
        root = RunFolder(tmp_path)
        folder = root.new_folder("a.py::t")
        root.save(folder, {SUMMARY: str(number), "../escape": ""})
        html.write(sample(folder), tmp_path)
    assert (tmp_path / "a.py_t" / SUMMARY).read_text() == "2"
    assert (tmp_path / "previous/a.py_t" / SUMMARY).read_text() == "1"
    assert json.loads((tmp_path / "previous/run.json").read_text())["format"] == 1
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"mine", "a.py_t", "previous", "run.json", "report.html"}


def test_a_record_cannot_have_a_folder_of_the_users_moved(tmp_path):
    (tmp_path / "mine").mkdir()
    storage.write_record(sample("mine"), tmp_path)
    RunFolder(tmp_path)
    assert (tmp_path / "mine").is_dir()


@pytest.mark.parametrize("name", [storage.RECORD, storage.REPORT])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    for folder in (tmp_path / "out", tmp_path / "previous"):
        folder.mkdir()
        (folder / name).write_text("mine")
    with pytest.raises(OSError, match=f"its {name} is not from an earlier run"):
        RunFolder(tmp_path / "out")
    html.write(sample(), tmp_path)
    RunFolder(tmp_path)
    assert (tmp_path / "previous" / name).read_text() == "mine"


def test_a_link_to_a_kept_run_is_not_followed(tmp_path):
    storage.write_record(sample("kept"), tmp_path / "kept")
    storage.write_record(sample(), tmp_path)
    (tmp_path / "previous").symlink_to("kept")
    RunFolder(tmp_path)
    assert storage.read(tmp_path / "kept") == sample("kept")
