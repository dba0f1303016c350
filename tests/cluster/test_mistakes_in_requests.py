"""A word that is wrong is named at once, and is not laid at Slurm's door."""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2, accounting=True)


def held(slurm):
    return slurm.jobs.submit("true", hold=True)


def test_a_node_stands_for_its_name(slurm):
    node = slurm.nodes["node2"]
    prolog = slurm.hooks.record("Prolog")
    job = slurm.jobs.run("true", nodelist=[node]).job
    assert prolog.wait_for(job, node).node == "node2"
    assert slurm.logs.path("slurmd", node) == slurm.logs.path("slurmd", "node2")
    assert slurm.run("true", host=node).ok
    assert atf.run_command_exit("true", host=node) == 0
    assert atf.get_node_parameter(node, "name") == "node2"
    assert atf.wait_for_node_state(node, "IDLE")


@pytest.mark.parametrize("keyword", ["host", "user", "chdir"])
@pytest.mark.parametrize("background", [False, True])
def test_a_flat_command_names_the_word_at_fault(keyword, background):
    with pytest.raises(pytest.fail.Exception, match=r"There is no .*typo"):
        atf.run_command("true", background=background, **{keyword: "typo"})


@pytest.mark.parametrize(
    "call",
    [
        lambda slurm: slurm.run("true", host="typo"),
        lambda slurm: slurm.logs.bookmark("slurmd", "typo"),
        lambda slurm: slurm.jobs.submit("true", typo=1),
        lambda slurm: slurm.jobs.submit("true", chdir="/typo"),
        lambda slurm: slurm.jobs.submit("true", nodelist=["node1", "typo"]),
        lambda slurm: slurm.jobs.run("true", typo=True, check=False),
        lambda slurm: slurm.jobs.run("true", user="typo"),
        lambda slurm: slurm.jobs.start("true", exclude="typo"),
        lambda slurm: slurm.jobs.allocate(typo=1),
        lambda slurm: slurm.jobs.allocate().run("true", typo=1),
        lambda slurm: held(slurm).cancel(user="typo"),
        lambda slurm: held(slurm).update(typo=1),
        lambda slurm: held(slurm).wait_for_output("(typo"),
        lambda slurm: slurm.reservations.create(typo=1),
        lambda slurm: slurm.reservations.create(nodes="typo"),
        lambda slurm: slurm.accounting.add_account("lab", typo=1),
        lambda slurm: slurm.accounting.add_qos("low", typo=1),
        lambda slurm: slurm.accounting.add_user("user1", "typo"),
        lambda slurm: slurm.accounting.show("account", "typo"),
        lambda slurm: slurm.accounting.show("account", "Account", typo=1),
        lambda slurm: slurm.accounting.records(1, "typo"),
    ],
)
def test_the_word_at_fault_is_named(slurm, call):
    with pytest.raises(atf.UsageError, match="typo"):
        call(slurm)


def test_an_option_that_is_passed_on_as_it_is_may_be_refused_by_slurm(slurm):
    with pytest.raises(atf.CommandError, match="unrecognized option"):
        slurm.jobs.submit("true", options="--typo")
