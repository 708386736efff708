"""Runs the real programs, installed under a prefix that a second user can read too."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).parent / "programs"
NOBODY = 65534
PATIENCE = 90  # Seconds. Only a failing test waits this long.


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def as_user(user):
    return {} if user is None else {"user": user, "group": user, "extra_groups": []}


class Profix:
    """One socket, one store, and the processes that a test started against them."""

    def __init__(self, prefix, folder):
        self.prefix, self.folder = prefix, folder
        self.started = []
        self.socket = folder / "socket"
        self.env = {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "PROFIX_SOCKET": str(self.socket),
            "PROFIX_STATE_DIR": str(folder / "state"),
        } | {key: value for key, value in os.environ.items() if key.startswith("OPENBLAS_")}

    def start(self, *command, user=None, **env):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            command, env=self.env | env, cwd=self.folder, text=True, **pipes, **as_user(user)
        )
        self.started.append(process)
        return process

    def start_daemon(self, user=None):
        daemon = self.start("profixd", user=user)
        assert "listening" in daemon.stderr.readline()
        return daemon

    def run(self, *arguments, user=None):
        return self.start("profixctl", "run", "--name", "app", *arguments, user=user)

    def ctl(self, *arguments, user=None, text=""):
        process = self.start("profixctl", *arguments, user=user)
        output, errors = process.communicate(text, timeout=PATIENCE)
        self.started.remove(process)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def query(self, *arguments, user=None):
        result = self.ctl(*arguments, "--json", user=user)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, *arguments, user=None):
        result = self.ctl(*arguments, user=user)
        assert result.returncode != 0
        return result.stderr

    def wait(self, condition, name="app", user=None):
        """Returns the first status of the program that meets the condition."""

        def status():
            result = self.ctl("status", name, "--json", user=user)
            found = result.returncode == 0 and json.loads(result.stdout)
            return found and condition(found) and found

        return wait_for(status, f"the status of {name}")

    def sampled(self, samples, name="app", user=None):
        return self.wait(lambda status: status["samples"] >= samples, name, user)

    def judged(self, app):
        """Waits for a trial's verdict."""
        status = self.wait(lambda s: s["jit"]["kept"] + s["jit"]["reverted"] or app.poll())
        assert app.poll() is None, app.communicate()
        return status

    def build(self, *sources, flags=(), compiler="clang-19", plugin=True, name="app"):
        output = self.folder / name
        ours = self.ctl("flags", "--libs", *(["--cflags"] if plugin else [])).stdout.split()
        command = [compiler, "-O2", "-D_GNU_SOURCE", "-Werror", f"-I{self.prefix}/include"]
        command += [PROGRAMS / source for source in sources]
        subprocess.run([*command, *ours, *flags, "-o", output], check=True, cwd=self.folder)
        return output


def finish(app):
    """Ends a test program, which must have been right all along. Returns its checksums."""
    output, errors = app.communicate(timeout=PATIENCE)
    assert (app.returncode, errors) == (0, ""), output
    return sorted(output.split())


def checksums_of(program):
    environment = {"PROFIX_DISABLE": "1"}
    result = subprocess.run([program], input="", text=True, capture_output=True, env=environment)
    assert result.returncode == 0
    return sorted(result.stdout.split())


def jumping_entries(program, pid):
    """How many patchable entries of a program that is not PIE are jumps right now."""
    entries = [match.start() for match in re.finditer(b"\xa9PFX1", program.read_bytes())]
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return sum(os.pread(memory.fileno(), 1, 0x400000 + entry) == b"\xe9" for entry in entries)


def shared_folder():
    folder = Path(tempfile.mkdtemp(prefix="profix-"))
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="session")
def prefix():
    folder = shared_folder()
    install = ["meson", "install", "--quiet", "--no-rebuild", "-C", ROOT / "build"]
    subprocess.run([*install, "--destdir", folder], check=True)
    yield next(folder.rglob("bin"))
    shutil.rmtree(folder)


@pytest.fixture
def profix(prefix):
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if os.geteuid() != 0 and paranoid > 2:
        pytest.skip("kernel.perf_event_paranoid keeps this user from sampling")
    instance = Profix(prefix.parent, shared_folder())
    yield instance
    for process in reversed(instance.started):
        process.kill()
        process.wait()
    shutil.rmtree(instance.folder, ignore_errors=True)


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for eBPF or a second user")
