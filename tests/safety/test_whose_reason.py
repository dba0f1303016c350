"""Healing resumes a node only if its reason is ours or Slurm's."""

import pytest

from atf._cluster.trail import Trail


@pytest.mark.parametrize(
    ("command", "reason", "is_ours"),
    [
        ("scontrol update nodename=n1 state=drain reason=test", "test", True),
        ("scontrol update NodeName=n1 Reason='bad fan' State=DRAIN; sinfo", "bad fan", True),
        ("scontrol update nodename=n1 state=down 'reason=a (b)'", "a (b)", True),
        ("scontrol update jobid=7 timelimit=5", "update", False),
        ("scontrol create reservationname=maintenance", "maintenance", False),
        ("scontrol update nodename=n1 state=drain reason=testing", "test", False),
    ],
)
def test_a_word_in_one_of_our_commands_is_not_yet_our_reason(command, reason, is_ours):
    trail = Trail()
    trail.note_command(command)
    assert trail.explains_reason(reason) is is_ours


def test_an_administrators_words_are_not_slurms():
    assert Trail().explains_reason("Not responding")
    assert not Trail().explains_reason("Not responding since Monday, fan ordered")


@pytest.mark.parametrize(
    ("nodes", "is_ours"), [("n[1-2]", True), ("$node", True), ("all", True), ("n1,n20", False)]
)
def test_resuming_one_node_does_not_explain_the_return_of_another(nodes, is_ours):
    trail = Trail()
    trail.note_command(f"scontrol update NodeName={nodes} State=RESUME")
    assert trail.has_resumed("n2", since=0) is is_ours
