"""An option that would have no effect is refused."""

import pytest

from atf._cli import main


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (
            ["--atf-slurm=22.05", "--atf-slurm", "24.11"],
            "*one value, not '22.05' and '24.11'*gate*",
        ),
        (["--atf-cluster=local", "--atf-keep"], "*--atf-keep is for a sandbox*"),
        (["--atf-cluster=local", "--atf-upgrade-from=22.05"], "*-from is for a sandbox*"),
        (["--atf-slurm="], "*--atf-slurm is empty*"),
        (["--atf-warp=fast"], "*--atf-warp takes 1 to*"),
    ],
    ids=str,
)
def test_of_the_plugin(pytester, options, complaint):
    result = pytester.runpytest(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([complaint])


def test_each_writable_folder_counts(pytester, run, tmp_path):
    folders = [tmp_path / name for name in ("ini", "first", "second")]
    for folder in folders:
        folder.mkdir()
    pytester.makeini(f"[pytest]\natf_writable = {folders[0]}")
    source = f"""
        def test_it(slurm):
            for folder in {list(map(str, folders))}:
                open(folder + "/kept", "x").close()
    """
    options = f"--atf-writable={folders[1]}", "--atf-writable", str(folders[2])
    run(source, *options).assert_outcomes(passed=1)
    assert all((folder / "kept").exists() for folder in folders)


def test_the_command_line_still_replaces_addopts(pytester):
    pytester.makeini("[pytest]\naddopts = --atf-warp=2")
    pytester.makepyfile("def test_it(request): assert request.config.option.atf_warp == '3'")
    pytester.runpytest("--atf-warp=3").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("exec --nodes 2 --nodes 3 -- true", "--nodes takes one value, not 2 and 3"),
        ("shell --enter 1 --nodes 1", "--enter uses a sandbox as it is"),
        ("doctor --slurm 22.05 --atf-slurm 24.11", "--atf-slurm takes one value"),
        ("restore --cluster a --cluster b", "--cluster takes one value"),
        ("new 1 -o a -o b", "-o takes one value"),
    ],
)
def test_of_the_commands(tmp_path, monkeypatch, capsys, line, complaint):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == 2
    assert complaint in capsys.readouterr().err
