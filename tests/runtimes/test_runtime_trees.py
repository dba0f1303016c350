"""The fetched trees at work, from the user's own cache, mounted in throw-away namespaces."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from atf._runtimes import binaries, resolve, tool

SERIES = ["22.05", "24.11", "26.05"]


@pytest.fixture(params=SERIES)
def runtime(request):
    return resolve(request.param)


@pytest.fixture
def run(tmp_path):
    """Run a shell script with the given trees at their prefixes, and return all its output."""
    config = tmp_path / "slurm.conf"
    config.write_text("ClusterName=trees\nSlurmctldHost=localhost\n")

    def run(script, *trees):
        # Other things in /opt, which may include this Python, stay where they are.
        lines = ["mkdir opt", "mount -t tmpfs none opt"]
        for name in set(os.listdir("/opt")) - {"slurm", "atf"}:
            if os.path.isdir(path := f"/opt/{name}"):
                lines += [shlex.join(["mkdir", path[1:]])]
                lines += [shlex.join(["mount", "--rbind", path, path[1:]])]
        lines += ["mount --rbind opt /opt"]
        for tree in trees:
            lines += [f"mkdir -p {tree.prefix}"]
            lines += [shlex.join(["mount", "--bind", str(tree.root), str(tree.prefix)])]
        unshare = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
        done = subprocess.run(
            [*unshare, *(["-r"] if os.geteuid() else []), "sh", "-ec", "\n".join([*lines, script])],
            cwd=tmp_path,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "SLURM_CONF": str(config)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def test_all_series_run_side_by_side(run):
    runtimes = [resolve(series) for series in SERIES]
    script = "\n".join(f"LD_DEBUG=files {each.bin_dir}/sinfo -V 2>&1" for each in runtimes)
    output = run(script, *runtimes)
    assert re.findall(r"^slurm\S* (\S+)$", output, re.M) == [str(r.version) for r in runtimes]
    assert not re.findall(r"calling init: (?!/opt/slurm/).*", output)
    for each in runtimes:
        library = each.root / "lib/slurm/libslurmfull.so"
        assert binaries.paths_ending(library, "/lib/slurm") == [each.plugin_dir]


def test_tree_looks_like_a_build_from_source(runtime):
    for name in ("slurmctld", "slurmd", "slurmstepd", "slurmdbd", "slurmrestd", "munged"):
        assert name in runtime.programs
        assert not (runtime.root / "sbin" / name).is_symlink()
    assert ("sackd" in runtime.programs) == (runtime.version >= (23, 11))
    assert not [name for name in runtime.programs if name.startswith(("sys", "sens"))]
    assert not list(runtime.root.glob("lib/libc.so*"))
    for macro in ("HAVE_LUA", "HAVE_NUMA", "HAVE_MYSQL", "HAVE_JWT", "HAVE_HDF5"):
        assert runtime.build_config(macro) == "1"
    assert runtime.build_config("HAVE_RDKAFKA") is None


def test_plugins_get_the_type_that_they_declare(runtime):
    assert {"burst_buffer/lua", "select/cons_tres", "auth/jwt"} <= runtime.plugins
    # A SPANK plugin has no type, and cred/slurm is in the file of auth/slurm.
    for plugin in runtime.plugins - {"spank/pbs", "cred/slurm"}:
        file = runtime.root / "lib/slurm" / f"{re.sub('[/.]', '_', plugin)}.so"
        assert f"{plugin.partition('/')[0]}/".encode() in file.read_bytes(), plugin


def test_no_library_comes_from_the_host(runtime, run):
    loader = f"{runtime.prefix}/private/glibc/ld-*"
    output = run(
        f"for program in {runtime.prefix}/*bin/*; do {loader} --list $program; done\n"
        f'{loader} --preload "$(echo {runtime.plugin_dir}/*.so)" --list {runtime.sbin_dir}/slurmd',
        runtime,
    )
    assert "libmariadb" in output
    assert not [line for line in output.splitlines() if not re.search("/opt/slurm|vdso", line)]


def test_hosts_gcc_builds_a_program_that_loads_plugins(runtime, run, tmp_path):
    (tmp_path / "client.c").write_text("""
        #include <stdio.h>
        #include <slurm/slurm.h>
        #include <slurm/slurm_errno.h>
        int main(void) {
            slurm_init(NULL); /* loads plugins */
            printf("%s\\n", slurm_strerror(ESLURM_INVALID_JOB_ID));
            return 0;
        }
    """)
    flags = f"-I{runtime.prefix}/include -L{runtime.lib_dir} {shlex.join(runtime.link_flags)}"
    output = run(f"gcc client.c -o client -pthread {flags} -lslurm -lresolv -lm; ./client", runtime)
    assert output == "Invalid job id specified\n"


def test_mariadb_makes_a_database_from_its_prefix(run, tmp_path):
    mariadb = tool("mariadb")
    install = f"{mariadb.bin_dir}/mariadb-install-db --no-defaults --datadir=$PWD/db --user=root"
    assert "Distrib 10." in run(f"{install}; {mariadb.bin_dir}/mysqldump -V", mariadb)
    assert (tmp_path / "db/mysql/user.frm").exists()


def test_fetched_munge_runs(run):
    munge = tool("munge")
    assert run(f"{munge.bin_dir}/munged -V", munge).startswith("munge-0.5")


def test_prefix_is_probed_to_the_same_answers(run, tmp_path):
    """Without its metadata, a mounted tree is just a Slurm that someone built into a prefix."""
    runtime = resolve("22.05")
    (tmp_path / "probe.py").write_text(
        "import json; from atf._runtimes import resolve\n"
        "print(json.dumps(vars(resolve(None)), default=lambda value:"
        " sorted(value) if isinstance(value, frozenset) else str(value)))"
    )
    script = f"""
        mkdir whole; mount --bind {runtime.prefix} whole; mount -t tmpfs none {runtime.prefix}
        for part in bin sbin lib private; do cp -a whole/$part {runtime.prefix}; done
        export PATH={runtime.sbin_dir}:$PATH
        cp whole/private/lib/libmunge.so.2 .
        LD_LIBRARY_PATH=$PWD {shlex.quote(sys.executable)} probe.py
    """
    probed = json.loads(run(script, runtime))
    assert (probed["origin"], probed["root"]) == ("system", str(runtime.prefix))
    assert probed["version"] == list(runtime.version)
    assert probed["plugins"] == sorted(runtime.plugins)
    for name in ("plugin_dir", "lib_dir", "config_dir", "munged", "munge_socket"):
        assert probed[name] == str(getattr(runtime, name))
