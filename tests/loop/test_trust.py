import os

import pytest
from conftest import NOBODY, checksums_of, finish, needs_root

ALICE, BOB = NOBODY - 1, NOBODY - 2

pytestmark = needs_root


def test_users_see_and_steer_only_their_own(profix):
    program = profix.build("shares.c")
    profix.start_daemon()
    app = profix.run("--", program, user=ALICE)
    profix.sampled(50, user=ALICE)

    assert profix.query("status", user=BOB) == {"programs": []}
    for verb in (["status"], ["top"], ["export", "-o", "stolen"]):
        assert "no program named" in profix.refusal(*verb, "app", user=BOB)
        assert "only root" in profix.refusal(*verb, "app", "--user", str(ALICE), user=BOB)
    assert "another user" in profix.refusal("attach", str(app.pid), user=BOB)
    assert "another user" in profix.refusal("attach", str(os.getpid()), user=BOB)
    assert "not profiling" in profix.refusal("detach", str(app.pid), user=BOB)
    assert "no process" in profix.refusal("detach", "app", user=BOB)
    assert (profix.folder / "state").stat().st_mode & 0o077 == 0

    assert profix.ctl("run", "--name", "app", "--", "true", user=BOB).returncode == 0
    assert profix.query("status", "app", user=BOB)["samples"] < 50
    assert "--user" in profix.refusal("status", "app")
    assert profix.query("status", "app", "--user", str(ALICE))["processes"][0]["pid"] == app.pid


def test_nobody_talks_to_another_users_daemon(profix):
    program = profix.build("guest.c")
    profix.start_daemon(user=ALICE)
    assert "another user's" in profix.refusal("status", user=BOB)
    app = profix.start(program, "log", "name", user=BOB)
    assert app.stderr.readline() == "log: no daemon answers: Operation not permitted\n"
    assert profix.query("status", user=ALICE) == {"programs": []}


def test_a_set_user_id_program_is_left_alone(profix):
    if os.statvfs(profix.folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder ignores set-user-ID")
    program = profix.build("guest.c")
    os.chown(program, BOB, BOB)
    program.chmod(0o4755)
    profix.start_daemon()
    app = profix.run("--", program, "accept", user=ALICE)
    bystander = profix.start(program.with_name("app"), PROFIX_NAME="bystander", user=BOB)
    profix.sampled(200, "bystander", user=BOB)

    assert "privileges that you lack" in profix.refusal("attach", str(app.pid), user=ALICE)
    assert profix.query("status", "app", user=ALICE)["samples"] < 20
    assert app.communicate()[0].startswith("accept: Operation not permitted")
    assert finish(bystander) == checksums_of(program)
