"""The flat helpers that need no cluster."""

import logging
import subprocess

import pytest

import atf as flat
from atf._compat.settings import Suite, read_settings
from atf._errors import UsageError


def test_hostlists_keep_their_order_one_way_and_are_sorted_the_other():
    assert flat.node_range_to_list("n[3-4,1],a") == ["n3", "n4", "n1", "a"]
    assert flat.node_list_to_range({"n4": 0, "n1": 0, "n3": 0}) == "n[1,3-4]"


@pytest.mark.parametrize("expression", ["n[3-1]", "n[1", None])
def test_a_bad_hostlist_fails_even_through_except_exception(expression):
    with pytest.raises(pytest.fail.Exception, match="hostlist") as failure:
        flat.node_range_to_list(expression)
    assert not isinstance(failure.value, Exception)
    assert isinstance(failure.value.__context__, UsageError)


def test_number_lists():
    assert flat.range_to_list("1,3-4") == [1, 3, 4]
    assert flat.range_to_list(2) == [2]
    assert flat.list_to_range([4, 1, 3]) == "1,3-4"
    assert flat.mask_to_list(0b10101) == [0, 2, 4]


def test_number_checks():
    assert [flat.is_integer(text) for text in ("7", "-7", "7.5", "", None)] == [1, 1, 0, 0, 0]
    assert [flat.is_float(text) for text in ("7", "7.5", "N/A")] == [1, 1, 0]


def test_masks_in_program_output_become_numbers():
    assert flat.parse_taskget('{"id": 0, "mask": "0x5"}\n\n{"id": 1, "mask": "a"}\n') == [
        {"id": 0, "mask": 5},
        {"id": 1, "mask": 10},
    ]
    assert flat.parse_numaget('{"mem_mask": "3", "policy": "bind"}') == [
        {"mem_mask": 3, "policy": "bind"}
    ]
    with pytest.raises(pytest.fail.Exception, match="srun: error"):
        flat.parse_taskget("srun: error: no")


def test_data_parser_values():
    assert flat.get_data_parser_number({"set": True, "infinite": False, "number": 0}) == 0
    assert flat.get_data_parser_number({"set": False, "infinite": True, "number": 0}) is None
    assert flat.get_data_parser_number(5) == 5
    assert flat.get_data_parser_flag(["A", "B"]) == flat.get_data_parser_flag("A") == "A"


@pytest.mark.parametrize("quote", ["'", '"'])
def test_the_swait_fragment_is_one_line_of_sh_with_one_kind_of_quote(tmp_path, quote):
    output = tmp_path / "swait output"
    output.write_text(f"swait: {flat.SWAIT_SUBSCRIBED} n1\n")
    line = flat.swait_await_subscribe(output, quote)
    assert set(line) & {"'", '"', "$", "\n"} == {quote}
    assert subprocess.check_output(["sh", "-c", line + "echo on"], text=True) == "on\n"


def test_a_teardown_failure_is_expected_only_under_a_marker_that_applies():
    markers = [
        {"known_fail_msg": "jobs", "reason": "old", "condition": False},
        {"known_fail_msg": "jobs", "reason": "new"},
    ]
    failures, xfailures = [], []
    for message in ("Not all jobs", "Not all daemons"):
        flat.classify_teardown_failure(message, markers, failures, xfailures)
    assert (failures, xfailures) == (["Not all daemons"], ["new"])


def test_logging_gains_two_levels_and_the_callers(caplog):
    caplog.set_level(logging.TRACE)
    logging.note("%s", "hello")
    logging.trace("quietly")
    assert [(each.levelname, each.levelno) for each in caplog.records] == [
        ("NOTE", 15),
        ("TRACE", 5),
    ]
    assert "test_logging_gains_two_levels_and_the_callers@" in caplog.records[0].traceback


def test_settings_read_alike_however_they_were_saved(tmp_path):
    file = tmp_path / "testsuite.conf"
    text = "SLURMINSTALLDIR = '/opt/s' # new\n\n#SlurmTestUser=x\nno\nSlurmConfigDir=${prefix}/etc"
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")):
        file.write_bytes(data)
        assert read_settings(file) == {"slurminstalldir": "/opt/s", "slurmconfigdir": "/opt/s/etc"}
    file.write_bytes(text.encode("utf-16"))
    with pytest.raises(UsageError, match="UTF-8"):
        read_settings(file)


def test_a_suite_is_found_from_its_module(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_TESTSUITE_CONF", raising=False)
    module = tmp_path / "testsuite/python/tests/test_1.py"
    module.parent.mkdir(parents=True)
    (tmp_path / "testsuite/testsuite.conf").write_text("SlurmBuildDir=/build\n")
    (tmp_path / "META").write_text("  Major:\t24\n  Minor:\t11\n")
    suite = Suite.of(module, module.parent)
    assert suite.python_dir == module.parent.parent
    assert suite.settings == {"slurmbuilddir": "/build"}
    assert suite.keeps_jobs

    monkeypatch.setenv("SLURM_TESTSUITE_CONF", "absent.conf")
    with pytest.raises(UsageError, match="unset SLURM_TESTSUITE_CONF"):
        Suite.of(module, tmp_path)
