"""Several sandboxes at once, and shards."""

import os
import re

import pytest

pytestmark = pytest.mark.thorough

STATEFUL = """
    import os, pytest, atf
    {mark}
    seen = []

    @pytest.mark.parametrize("n", range({size}))
    def test_it(n):
        seen.append(n)
        assert seen == list(range(n + 1))
"""


def make_modules(pytester, slow=(), **sizes):
    for name, size in sizes.items():
        mark = "pytestmark = pytest.mark.slow" if name in slow else ""
        pytester.makepyfile(**{f"test_{name}": STATEFUL.format(mark=mark, size=size)})


def modules_run(result):
    return list(dict.fromkeys(re.findall(r"PASSED test_(\w+)\.py", result.stdout.str())))


def test_modules_stay_whole(pytester):
    make_modules(pytester, a=9, b=3)
    result = pytester.runpytest_subprocess("-n2")
    result.assert_outcomes(passed=12)
    result.stdout.fnmatch_lines(["slurm-atf: Slurm *"])
    assert result.stderr.lines == []


def test_the_longest_starts_first_by_guess_and_then_by_measurement(pytester):
    make_modules(pytester, a=1, b=3, c=2)
    assert modules_run(pytester.runpytest_subprocess("-n1", "-v")) == ["b", "c", "a"]
    durations = pytester.path / ".pytest_cache/v/atf/durations"
    assert "test_a.py" in durations.read_text()
    durations.write_text('{"test_a.py": 4, "test_b.py": 1, "test_c.py": 2}')
    assert modules_run(pytester.runpytest_subprocess("-n1", "-v")) == ["a", "c", "b"]


def test_auto_counts_modules_only_for_our_suites(pytester):
    def workers():
        config = pytester.parseconfig("-n", "auto")
        return config.hook.pytest_xdist_auto_num_workers(config=config)

    pytester.makepyfile(test_plain="def test_it(): pass")
    assert workers() <= os.cpu_count()
    make_modules(pytester, a=1, b=1, c=1)
    pytester.makepyfile(test_d="def test_it(tmp_path, slurm_jobs): pass")
    assert workers() == 4


def test_other_suites_keep_their_scheduler(pytester):
    pytester.makepyfile("def test_it(): pass")
    result = pytester.runpytest_subprocess("-n1", "-v")
    result.stdout.fnmatch_lines(["scheduling tests via LoadScheduling"])


def test_shards_partition_the_suite(pytester):
    make_modules(pytester, slow="a", a=1, b=3, c=2)
    shards = [pytester.runpytest_subprocess("-rp", f"--atf-shard={i}/2") for i in (1, 2)]
    assert [modules_run(shard) for shard in shards] == [["a"], ["b", "c"]]
    shards[0].assert_outcomes(passed=1, deselected=5)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b"])
def test_a_bad_shard_is_refused(run, text):
    result = run("def test_it(): pass", f"--atf-shard={text}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*such as 2/4*"])
