import random
import re
import string

import pytest

from atf._report.redaction import Redactor, redact

SECRET = "s3cr3t-Value_42"
FORMS = [
    "StoragePass={}",
    "storagepass={}  # a comment",
    "+AccountingStoragePass={}\r",
    'JobCompPass="{} and more"',
    "StoragePass            = {}",
    "ProfileInfluxDBPass={}",
    "export SLURM_JWT={}; scontrol ping",
    "AWS_SECRET_ACCESS_KEY={} aws s3 ls",
    "MYSQL_PWD='{}' mysql",
    "LICENSE_KEY={}",
    "mysql -u slurm -p{} slurm_acct_db",
    "mariadb-dump --password={}",
    "tool --api-key {} run",
    "sshpass -p {} ssh host",
    "curl -u me:{} localhost",
    "curl -H 'X-SLURM-USER-TOKEN: {}' localhost",
    "Authorization: Bearer {}",
    "Proxy-Authorization: Negotiate {}==",
    'headers["Authorization"] = "Basic {}"',
    "{{'Authorization': '{}=='}}",
    "JobCompLoc=http://elastic:{}@localhost:9200/slurm",
    "https://me@example.org:{}@localhost/",
    "CREATE USER slurm IDENTIFIED BY '{}';",
    "  password: {}",
    '{{"token": "{}", "user": "atf"}}',
    '"{{\\"password\\": \\"{}\\"}}"',
    "environ({{'DB_PASSWORD': '{}', 'HOME': '/root'}})",
    'slurm.config.set("StoragePass", "{}", file="slurmdbd.conf")',
    'env["SLURM_JWT"] = "{}"',
    "PASS={} ./login",
    "tool --pass={}",
    "Command '['tool', '--password', '{}']' returned non-zero exit status 1.",
    "args=['mysql', '-u', 'slurm', '-p{}']",
    'run(["sshpass", "-p", "{}", "ssh"])',
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n{} and it is cut short",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_named_secret_goes_and_the_lines_stay(form):
    text = f"before\n{form.format(SECRET)}\n"
    result = redact(text)
    assert SECRET not in result
    assert "[redacted]" in result
    assert result.startswith("before\n")
    assert result.count("\n") == text.count("\n")
    assert redact(result) == result


@pytest.mark.parametrize(
    "token",
    ["eyJhbGciOiJIUzI1NiJ9.eyJzdW4iOiJhdGYifQ.c2lnbmVk", "MUNGE:AwQFAAC0bm90IGEgcmVhbCBvbmU="],
)
def test_a_token_is_known_by_its_shape(token):
    for text in (f"got {token} from it", repr(f"got\n{token}"), f"'{token[:12]}...{token[-13:]}'"):
        assert token[-8:] not in redact(text)


def test_what_pytest_shows_of_a_long_secret_goes():
    secret = string.ascii_letters + "\\."
    redactor = Redactor()
    redactor.remember([secret])
    with pytest.raises(AssertionError) as failure:
        assert secret == secret[:45]
    assert not re.search("abcde|YZ", redactor(str(failure.value)))
    assert redactor("'abcdef...XYZ\\\\.' a...Z") == "'[redacted]...[redacted]' a...Z"


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'SLURM_JOB_NODELIST'",
        "assert 'SLURM_JOB_GPUS' in ['SLURM_JWT', 'SLURM_JOB_NODELIST']",
        "AuthAltParameters=jwt_key=/etc/slurm/jwt_hs256.key",
        "AccountingStoragePass=/var/run/munge/munge.socket.2",
        "JobCompPass             = (null)",
        "JobId=3 WCKey=physics CredType=cred/munge",
        "auth/jwt: _init_key: loading key",
        "PWD=/home/atf bypass=yes pass=12 fail=0",
        "token = fetch_token(user)",
        "assert token == expected",
        "[XPASS(strict)] it should not pass: see above",
        "mysql -P3306 -h db; mkdir -p out",
        "Authorization: required for http://localhost:6820/user/me@site",
        "tar -xf surveyJob_output.tar.gz",
    ],
)
def test_what_only_resembles_a_secret_stays(text):
    assert redact(text) == text


def test_a_secret_that_was_named_once_goes_everywhere():
    redactor = Redactor()
    redactor.learn([f"StoragePass={SECRET}", "JobCompPass=slurm"])
    redactor.learn_variables({"CI_JOB_TOKEN": "two words", "USER": "someone"})
    text = f"slurm denied someone with x{SECRET}x, or two words"
    assert redactor(text) == "slurm denied someone with x[redacted]x, or [redacted]"


def test_what_was_printed_of_a_key_file_goes_everywhere():
    key, other = "c2VjcmV0/2YgbXVuZ2U+MQ==", "AccountingStorageType=none /var/spool/slurmd1/a.key"
    redactor = Redactor()
    redactor.learn_output("base64 /etc/munge/munge.key; cat slurm.conf", f"{key}\n{other}\n")
    redactor.learn_output("sha1sum slurm.conf", "0123456789abcdef0123")
    assert redactor(f"assert '{key}' == {other}") == f"assert '[redacted]' == {other}"
    assert redactor("0123456789abcdef0123") == "0123456789abcdef0123"


def test_any_password_goes_from_a_config_line():
    chance = random.Random(6)
    alphabet = string.ascii_letters + string.digits + "!#%&()*+,-./:;<=>?@[]^_{|}~é"
    for _ in range(500):
        password = "".join(["p", *chance.choices(alphabet, k=chance.randint(8, 30))])
        assert password[:6] not in redact(f"StoragePass={password}\nusing {password}\n")


@pytest.mark.parametrize("piece", ["token=", 'password="', "mysql ", "://a", "eyJaaaaa-", "--key"])
def test_a_long_line_of_near_misses_is_got_through(piece):
    assert redact(piece * (50_000 // len(piece)) + "\nend").endswith("\nend")
