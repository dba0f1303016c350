"""What ``atf site capture`` takes out of a file, and what it must leave."""

import pytest

from atf._rehearsal.capture.scrubbing import Scrubber

SECRET = "tr0ub4dor-and-3"


def scrubbed(name, text, **others):
    scrubber = Scrubber()
    for path, content in {name: text, **others}.items():
        scrubber.learn(path, content.encode(), is_config=path.endswith("conf"))
    scrub = scrubber.config if name.endswith("conf") else scrubber.script
    return scrub(name, text.encode()).decode()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slurmdbd.conf", "StoragePass=%s"),
        ("slurmdbd.conf", 'storagepass = "a \\# %s" # set in May'),
        ("slurmdbd.conf", "#StoragePass=%s"),
        ("slurm.conf", "JobCompLoc=https://slurm:%s@search.invalid/jobs"),
        ("slurm.conf", "JobCompParams=timeout=5,token=%s"),
        ("acct_gather.conf", "EnergyIPMIPassword=%s"),
        ("prolog", "export API_TOKEN='%s'"),
        ("prolog", "DB_PW=%s"),
        ("prolog", 'curl -H "Authorization: Bearer %s" https://x.invalid'),
        ("prolog", "curl https://chat.invalid/hooks/T01/%s"),
        ("reboot", "ipmitool -U admin -P %s -H $1 power cycle"),
        ("prolog", "-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----"),
        ("job_submit.lua", 'local password = "%s"'),
        ("job_submit.lua", "local password = [[%s]]"),
        ("mail.py", 'smtp.login("slurm", "%s")'),
    ],
)
def test_a_secret_goes(name, text):
    clean = scrubbed(name, text % SECRET + "\n")

    assert SECRET not in clean
    assert clean.count("\n") == text.count("\n") + 1


def test_a_password_goes_wherever_else_it_stands():
    clean = scrubbed("epilog", f"report {SECRET}\n", dbd_conf=f"StoragePass={SECRET}\n")

    assert clean == "report [redacted]\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slurm.conf", "Licenses=ansys_token:500,token:2"),
        ("slurm.conf", "AuthAltParameters=jwt_key=/srv/keys/jwt"),
        ("slurm.conf", "AccountingStoragePass=/srv/munge/socket"),
        ("slurm.conf", "NodeName=n1 Gres=gpu:nvidia_a100_80gb_pcie:4"),
        ("prolog", 'TOKEN=$(cat /etc/token); curl -u "me:$password" x'),
        ("prolog", "api_token=$1"),
        ("job_submit.lua", "local token = words[1]"),
        ("job_submit.lua", "for token in text:gmatch('%w+') do secret = token end"),
    ],
)
def test_what_only_looks_like_one_stays(name, text):
    assert scrubbed(name, text + "\n") == text + "\n"
