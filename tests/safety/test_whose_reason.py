"""On a shared cluster, healing undoes only what one of our own commands says that it does."""

import pytest

from atf._cluster.core.history import CommandHistory
from atf._formats.live_settings import Key


@pytest.mark.parametrize(
    ("command", "reason", "is_ours"),
    [
        ("scontrol update nodename=n1 state=drain reason=test", "test", True),
        ("scontrol update NodeName=n1 Reason='bad fan' State=DRAIN; sinfo", "bad fan", True),
        ("scontrol update nodename=n1 state=down 'reason=a (b)'", "a (b)", True),
        ("scontrol update nodename=n2 state=drain reason=test", "test", False),
        ("scontrol update jobid=7 timelimit=5", "update", False),
        ("scontrol create reservationname=maintenance", "maintenance", False),
        ("scontrol update nodename=n1 state=drain reason=testing", "test", False),
    ],
)
def test_a_word_in_one_of_our_commands_is_not_yet_our_reason(command, reason, is_ours):
    history = CommandHistory()
    history.note_command(command)
    assert history.gave_reason("n1", reason) is is_ours


@pytest.mark.parametrize(
    ("command", "is_ours"),
    [
        ("echo A=1 >>/etc/slurm/slurm.conf", True),
        ("sed -E -i s/a/b/ $SLURM_CONF", True),
        ("cp other /etc/slurm/slurm.conf", True),
        ("grep KillWait /etc/slurm/slurm.conf 2>&1 >/dev/null", False),
        ("sed -n 1p /etc/slurm/slurm.conf", False),
        ("rm /etc/slurm/gres.conf", False),
    ],
)
def test_reading_a_file_does_not_explain_a_change_to_it(command, is_ours):
    history = CommandHistory()
    history.note_command(command)
    assert history.has_written("/etc/slurm/slurm.conf", since=0) is is_ours


@pytest.mark.parametrize(
    ("key", "value", "is_ours"),
    [
        (Key("partition", "batch", "MaxTime"), "05:00:00", True),
        (Key("partition", "batch", "MaxTime"), "06:00:00", False),
        (Key("partition", "batch", "State"), "DOWN", False),
        (Key("partition", "batch2", "MaxTime"), "05:00:00", False),
        (Key("node", "n2", "ActiveFeatures"), "b,a", True),
        (Key("node", "n3", "ActiveFeatures"), "b,a", False),
    ],
)
def test_a_setting_is_ours_only_with_the_value_that_we_gave(key, value, is_ours):
    history = CommandHistory()
    history.note_command("scontrol update PartitionName=batch maxtime=300")
    history.note_command("scontrol update nodename=n[1-2] Features='a,b'; sinfo")
    assert history.has_set(key, value, since=0) is is_ours


@pytest.mark.parametrize(
    ("nodes", "is_ours"), [("n[1-2]", True), ("$node", True), ("all", True), ("n1,n20", False)]
)
def test_resuming_one_node_does_not_explain_the_return_of_another(nodes, is_ours):
    history = CommandHistory()
    history.note_command(f"scontrol update NodeName={nodes} State=RESUME")
    assert history.has_resumed("n2", since=0) is is_ours
