#!/usr/bin/python3
"""Runs Profix on real programs from Debian's sources, and prints tables for docs/performance.md.

Each program has a script, real/NAME/recipe, which runs in a copy of its source and takes a verb:

  packages           print the Debian packages that it needs
  build JOBS         build with $CC, $CXX, $CFLAGS, $CXXFLAGS and $LDFLAGS
  warm               start the binaries that the suite is about
  suite              print passed, failed or skipped and a name for each test; details go to stderr
  serve [PORT]       become the server, or the filter of standard input
  load PORT SECONDS  of a server: run a load generator, and print how many operations it did
  request PORT       of a server: print one request whose answer always has the same length
"""

import argparse
import json
import math
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from loop import BENCH, Row, fresh_daemon, output_of, print_row, profiled, summarise

REAL = BENCH / "real"
SERVERS = ["memcached", "lighttpd"]
FILTERS = ["hunspell"]
NAME = "app"
PROGRAM_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

MIN_SAMPLED_SECONDS = 0.2  # About 100 samples; a suite is repeated until its share rests on them.
MAX_REPEAT_SECONDS = 120
MAX_SUITE_SECONDS = 900
MIN_SWAPPED_SHARE = 0.5
WARM_UP_SECONDS = 4  # Enough to fill memcached's memory.
RACE_SECONDS = 15
MAX_VERDICT_SECONDS = 120
UTILISATION = 0.5
PLAIN_SECONDS = 8
MAX_TRIAL_SECONDS = 10
POLL_SECONDS = 0.25
BURSTS, TRIAL = "counting in bursts", "in a trial"


@cache
def built(program: str, variant: str) -> Path:
    return Path(output_of(REAL / "variant", program, variant))


def recipe(program: str, *arguments: object) -> list[str]:
    return [str(REAL / program / "recipe"), *map(str, arguments)]


def on_core(core: int, command: Sequence[str]) -> list[str]:
    return ["taskset", "-c", str(core), *command]


def query(*arguments: str) -> Any:
    return json.loads(output_of(*on_core(LOAD_CORE, ["profixctl", *arguments, "--json"])))


@contextmanager
def process_group(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Nothing of it outlives the block, and lighttpd, which signals its group, cannot hit us."""
    with subprocess.Popen(command, start_new_session=True, **options) as leader:
        try:
            yield leader
        finally:
            with suppress(ProcessLookupError):
                os.killpg(leader.pid, signal.SIGKILL)


def run_tests(program: str, variant: str, verb: str) -> str:
    """In a network namespace with only loopback, since some tests listen on every address."""
    folder, command = built(program, variant), recipe(program, verb)
    if variant == "plugin":
        command = profiled(NAME, command, "--swap", "both")
    isolate = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    with (
        (folder / "suite.log").open("a") as log,
        tempfile.TemporaryFile("w+") as output,
        process_group(
            [*isolate, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
        ) as tests,
    ):
        if tests.wait(MAX_SUITE_SECONDS):
            sys.exit(f"{program}: '{verb}' failed; see {log.name}")
        output.seek(0)
        return output.read()


def outcomes_of(report: str) -> dict[str, str]:
    """Of a test that ran more than once, the worst."""
    ranks = ["passed", "skipped", "failed"]
    lines = sorted(map(str.split, report.splitlines()), key=lambda line: ranks.index(line[0]))
    return {test: outcome for outcome, test in lines}


def plain_outcomes(program: str) -> dict[str, str]:
    saved = built(program, "plain") / "suite.outcomes"
    if not saved.exists():
        saved.write_text(run_tests(program, "plain", "suite"))
    return outcomes_of(saved.read_text())


def tally(outcomes: dict[str, str]) -> str:
    counts = Counter(outcomes.values())
    return f"{counts['passed']} / {counts['failed']} / {counts['skipped']}"


def own_cpu_seconds(program: str, top: Any) -> float:
    """Without the test harness and the system's libraries."""
    own = {path.name for path in built(program, "plugin").rglob("*")}
    return math.fsum(it["cpu_seconds"] for it in top["functions"] if it["binary"] in own)


@dataclass
class Result:
    rows: list[Row]
    notes: Sequence[str] = ()
    faults: Sequence[str] = ()


def suites(program: str, _rounds: int) -> Result:
    """Test files passed / failed / skipped, with swaps forced every second and the cache warm."""
    plain, report, runs = plain_outcomes(program), "", 0
    log = built(program, "plugin") / "suite.log"
    log.unlink(missing_ok=True)
    with fresh_daemon():
        run_tests(program, "plugin", "warm")
        end, sampled = time.monotonic() + MAX_REPEAT_SECONDS, 0.0
        while sampled < MIN_SAMPLED_SECONDS and time.monotonic() < end:
            report += run_tests(program, "plugin", "suite")
            top = query("top", NAME, "--rows", "100000")
            runs, sampled = runs + 1, own_cpu_seconds(program, top)
        share, skipped = top["swapped_share"], query("status", NAME)["jit"]["skipped"]
    swapped = outcomes_of(report)
    row = {
        "plain": tally(plain),
        "swapped": tally(swapped),
        "runs": str(runs),
        "own CPU time sampled (s)": f"{sampled:.2f}",
        "of that in swapped code": f"{share:.0%}",
    }
    notes = [
        f"{outcome} on the plain build: {', '.join(tests)}"
        for outcome in ("failed", "skipped")
        if (tests := [test for test in plain if plain[test] == outcome])
    ]
    notes += [f"not recompiled: {it['function']} ({it['reason']})" for it in skipped]
    faults = [
        f"{test} {swapped.get(test, 'did not run')} with swaps; see {log}"
        for test in plain
        if swapped.get(test) not in (plain[test], "passed")
    ]
    if "passed" not in plain.values():
        faults.append("no test passed on the plain build")
    if share < MIN_SWAPPED_SHARE:
        faults.append("too little of its time was in swapped code")
    return Result([row], notes, faults)


@dataclass
class Instance:
    program: str
    process: subprocess.Popen[bytes]
    port: int

    def cpu_seconds(self) -> tuple[float, float]:
        """User and total time of all its threads and workers, the client's thread among them."""
        pid, tick = self.process.pid, os.sysconf("SC_CLK_TCK")
        if self.process.poll() is not None:
            sys.exit(f"{self.program} ended with status {self.process.returncode}")
        user = system = 0
        for member in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            fields = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()
            user, system = user + int(fields[11]), system + int(fields[12])
        return user / tick, (user + system) / tick

    def load(self, seconds: int) -> int:
        """Keeps it busy, and returns the number of operations."""
        if self.program in SERVERS:
            command = recipe(self.program, "load", self.port, seconds)
            return int(output_of(*on_core(LOAD_CORE, command)))
        assert self.process.stdin
        text, end, copies = prose(), time.monotonic() + seconds, 0
        while time.monotonic() < end:
            self.process.stdin.write(text)
            copies += 1
        return copies * len(text.split())

    def cost(self, seconds: int) -> tuple[float, float]:
        """User and total CPU seconds per operation."""
        user_before, total_before = self.cpu_seconds()
        operations = self.load(seconds)
        user, total = self.cpu_seconds()
        return (user - user_before) / operations, (total - total_before) / operations


@cache
def prose() -> bytes:
    return b"".join(map(Path.read_bytes, sorted(Path("/usr/share/common-licenses").iterdir())))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def started(program: str, variant: str) -> Iterator[Instance]:
    port = free_port()
    command = recipe(program, "serve", port)
    if variant == "plugin":
        command = profiled(NAME, command)
    folder = built(program, variant)
    with (
        (folder / "serve.log").open("a") as log,
        process_group(
            on_core(PROGRAM_CORE, command),
            cwd=folder,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=log,
        ) as process,
    ):
        while program in SERVERS:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            if process.poll() is not None:
                sys.exit(f"{program} did not start; see {log.name}")
            time.sleep(0.05)
        yield Instance(program, process, port)


def phase_of(status: Any) -> str:
    """Of a pool of workers, the activity that matters most to a request."""
    activities = {process["activity"] for process in status["processes"]}
    if TRIAL in activities:
        return TRIAL
    if any(activity.startswith("compiling") for activity in activities):
        return "compiling"
    return BURSTS if BURSTS in activities else "other"


def verdict_of(status: Any) -> str | None:
    return next((it for it in ("kept", "reverted") if status["jit"][it]), None)


def load_until_verdict(instance: Instance) -> str:
    end = time.monotonic() + MAX_VERDICT_SECONDS
    while True:
        status = query("status", NAME)
        if verdict := verdict_of(status):
            return verdict
        if time.monotonic() > end:
            return f"none ({status['jit']['reason']})"
        if phase_of(status) == "compiling":  # The compile needs the load generator's core.
            time.sleep(POLL_SECONDS)
        else:
            instance.load(2)


def race_once(program: str) -> tuple[dict[str, float], str]:
    with fresh_daemon(), ExitStack() as stack, ThreadPoolExecutor() as pool:
        variants = ("plain", "plain", "plugin")
        instances = [stack.enter_context(started(program, it)) for it in variants]
        for instance in instances:
            instance.load(WARM_UP_SECONDS)
        verdict = load_until_verdict(instances[-1])
        plain, control, live = pool.map(lambda it: it.cost(RACE_SECONDS), instances)
    return {
        "control, user": control[0] / plain[0],
        "live, user": live[0] / plain[0],
        "control, total": control[1] / plain[1],
        "live, total": live[1] / plain[1],
        "user part of plain (%)": 100 * plain[0] / plain[1],
    }, verdict


def speed(program: str, rounds: int) -> Result:
    """CPU time per operation against -O2, with default settings, after the first trial."""
    figures, verdicts = zip(*(race_once(program) for _ in range(rounds)), strict=True)
    counted = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items())
    return Result([summarise(figures) | {"verdicts": counted}])


Timeline = list[tuple[float, str]]  # Times on the monotonic clock, each with the phase then.


def paced(server: Instance, rate: float, watch: Callable[[], Timeline]) -> dict[str, list[float]]:
    """Latencies by phase. A request counts if the looks before and after it saw the same phase."""
    with tempfile.NamedTemporaryFile() as request:
        subprocess.run(recipe(server.program, "request", server.port), stdout=request, check=True)
        command = [str(REAL / "pace.py"), str(server.port), request.name, str(rate)]
        with process_group(on_core(LOAD_CORE, command), stdout=subprocess.PIPE) as pacer:
            assert pacer.stdout
            pacer.stdout.readline()
            timeline = watch()
            pacer.terminate()
            requests = [tuple(map(float, line.split())) for line in pacer.stdout]
            if pacer.wait():
                sys.exit(f"{server.program} stopped answering")
    latencies = defaultdict(list)
    for (start, phase), (end, next_phase) in pairwise(timeline):
        if phase == next_phase:
            first, last = (bisect_left(requests, (it,)) for it in (start, end))
            latencies[phase] += [latency for _, latency in requests[first:last]]
    return latencies


def watch_plain() -> Timeline:
    start = time.monotonic()
    while time.monotonic() < start + PLAIN_SECONDS:
        query("status")  # To disturb the pacer as much as watch_profix() does.
        time.sleep(POLL_SECONDS)
    return [(start, "plain"), (time.monotonic(), "plain")]


def watch_profix() -> Timeline:
    timeline, end = [], time.monotonic() + MAX_VERDICT_SECONDS
    while time.monotonic() < end and not verdict_of(status := query("status", NAME)):
        timeline.append((time.monotonic(), phase_of(status)))
        if phase_of(status) == TRIAL:
            end = min(end, time.monotonic() + MAX_TRIAL_SECONDS)
        time.sleep(POLL_SECONDS)
    return timeline


def plain_latencies(program: str, rate: float) -> list[float]:
    with started(program, "plain") as server:
        return paced(server, rate, watch_plain)["plain"]


def latencies_once(program: str, rate: float) -> dict[str, list[float]]:
    before = plain_latencies(program, rate)
    with started(program, "plugin") as server:
        live = paced(server, rate, watch_profix)
    after = plain_latencies(program, rate)
    return {"plain": before, BURSTS: live[BURSTS], TRIAL: live[TRIAL], "plain again": after}


def percentiles(latencies: Sequence[float]) -> Row:
    """A percentile is given only if at least ten requests lie beyond it."""
    ordered, row = sorted(latencies), {"requests": f"{len(latencies):,}"}
    for percent in (50, 99, 99.9):
        rank = int(len(ordered) * percent / 100)
        is_known = len(ordered) - rank >= 10
        row[f"p{percent} (µs)"] = f"{ordered[rank] * 1e6:,.0f}" if is_known else "too few"
    return row


def latency(program: str, rounds: int) -> Result:
    """At half the rate that the plain build answers back to back; all rounds' requests pooled."""
    with fresh_daemon():
        rate = round(UTILISATION / statistics.fmean(plain_latencies(program, math.inf)), -1)
    pooled = defaultdict(list)
    for _ in range(rounds):
        with fresh_daemon():
            for phase, latencies in latencies_once(program, rate).items():
                pooled[phase] += latencies
    rows = [{"rate (1/s)": f"{rate:,.0f}", "phase": it} | percentiles(pooled[it]) for it in pooled]
    return Result(rows, faults=[f"never seen {it}" for it in pooled if not pooled[it]])


MEASURES = {measure.__name__: measure for measure in (suites, speed, latency)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", nargs="*", default=SERVERS + FILTERS)
    parser.add_argument("--only", action="append", choices=list(MEASURES))
    parser.add_argument("--rounds", type=int, help="default: 3 of speed, 1 of latency")
    arguments = parser.parse_args()
    if unknown := set(arguments.programs) - {*SERVERS, *FILTERS}:
        parser.error(f"no recipe for {', '.join(unknown)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.environ["PATH"] += f":{BENCH.parent / 'build'}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    for program in arguments.programs:
        for variant in ("plain", "plugin"):
            built(program, variant)

    faults = []
    for name in arguments.only or MEASURES:
        programs = [it for it in arguments.programs if name != "latency" or it in SERVERS]
        print(f"\n{name}: {MEASURES[name].__doc__}\n")
        notes, rounds = [], arguments.rounds or (3 if name == "speed" else 1)
        for index, program in enumerate(programs):
            result = MEASURES[name](program, rounds)
            for row in result.rows:
                print_row(program, row, index == 0 and row is result.rows[0])
            notes += [f"- {program}: {note}" for note in result.notes]
            faults += [f"{program}: {fault}" for fault in result.faults]
        if notes:
            print("", *notes, sep="\n")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
