#!/usr/bin/python3
"""Builds the training corpus from Debian's source packages. A second run resumes the first."""

import argparse
import json
import os
import pickle
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import branches
import data
import inputs
from counts import read_counters

TRAIN = Path(__file__).resolve().parent
ROOT = TRAIN.parent
TOOLS = "dpkg-dev cmake autoconf automake libtool bison flex linux-perf valgrind"
LIBRARIES_AND_DATA = "zlib1g-dev wamerican hunspell-en-us"
SAMPLE_PERIOD_NS = 100_000
SAMPLED_SECONDS = 4.0


@dataclass
class Program:
    package: str
    kind: str
    split: str
    build: str
    runs: list[str]
    prepare: str = ""
    exe: str = "exe"

    def run_folders(self, corpus: Path) -> list[Path]:
        return [corpus / self.package / f"run{number}" for number in range(len(self.runs))]


def read_manifest() -> list[Program]:
    entries = tomllib.loads((TRAIN / "corpus.toml").read_text())
    return [Program(package, **entry) for package, entry in entries.items()]


@contextmanager
def finished(path: Path) -> Iterator[Path]:
    """Yields a name to write to. The result takes its real name only once it is whole."""
    partial = path.with_name(path.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    partial.rename(path)


def shell(script: str, folder: Path, log: Path, *wrapper: str | Path, **settings: object) -> None:
    environment = os.environ | {key: str(value) for key, value in settings.items()}
    with log.open("w") as errors:
        subprocess.run(
            [*wrapper, "bash", "-ec", script],
            cwd=folder,
            env=environment | {"SCRIPTS": str(TRAIN / "scripts"), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            check=True,
        )


def fetch(program: Program, home: Path) -> None:
    """With the workloads' fetcher, where a name is now the source package's."""
    script = f'. "{ROOT}/bench/workloads/workloads" list; package_of() {{ echo "$1"; }}; '
    script += f"fetch {program.package} source"
    shell(script, home, home / "log", WORKLOADS_APT_DIR=home.parent / "apt")


def compile_with(flags: str, script: str, start: Path, home: Path) -> Path:
    """Every variant is built in the same folder, since paths are part of functions' names."""
    work = home / "work"
    shutil.rmtree(work, ignore_errors=True)
    subprocess.run(["cp", "-a", start, work], check=True)
    compilers = {"CC": TRAIN / "scripts/cc", "CXX": TRAIN / "scripts/c++"}
    shell(script, work, home / "log", VARIANT_FLAGS=flags, CFLAGS="", CXXFLAGS="", **compilers)
    return work


def build(program: Program, home: Path) -> None:
    plugin = subprocess.check_output([ROOT / "build/profixctl", "flags", "--cflags"], text=True)
    if not (home / "configured").exists():
        compile_with("", program.prepare, home / "source", home).rename(home / "configured")
    for variant, flags in {"plugin": plugin, "instrumented": "-fprofile-generate"}.items():
        if not (home / variant).exists():
            work = compile_with(f"-O2 {flags}", program.build, home / "configured", home)
            (work / program.exe).rename(home / variant)
            shutil.rmtree(work)


def run(script: str, exe: Path, passes: int, *wrapper: str | Path, **settings: object) -> None:
    home = exe.parent
    settings = {"EXE": exe, "SOURCE": home / "source", "INPUTS": home.parent / "inputs"} | settings
    with tempfile.TemporaryDirectory() as scratch:
        repeated = f"for pass in $(seq {passes}); do mkdir $pass; (cd $pass; {script}\n); done"
        shell(repeated, Path(scratch), home / "log", *wrapper, **settings)


def count(script: str, home: Path, output: Path) -> float:
    """Writes the instrumented counts of one pass, and returns its CPU seconds in user space."""
    with tempfile.TemporaryDirectory() as raw:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        run(script, home / "instrumented", 1, LLVM_PROFILE_FILE=f"{raw}/%m.profraw")
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        subprocess.run(["llvm-profdata-19", "merge", "--text", raw, "-o", output], check=True)
    return seconds


def sampled_offsets(recording: Path, exe: Path) -> Counter[int]:
    command = ["perf", "script", "-i", str(recording), "--show-mmap-events", "-F", "pid,ip,dso"]
    mapping = re.compile(r"MMAP2 (\d+)/.*\[(\w+)\(\w+\) @ (\w+) .*: r-xp " + re.escape(str(exe)))
    file_start_in: dict[str, int] = {}
    latest = 0  # A forked process has the mapping of its parent.
    offsets: Counter[int] = Counter()
    for line in subprocess.check_output(command, text=True).splitlines():
        if line.endswith(f"({exe})"):
            pid, address, _ = line.split(maxsplit=2)
            offsets[int(address, 16) - file_start_in.get(pid, latest)] += 1
        elif found := mapping.search(line):
            file_start_in[found[1]] = latest = int(found[2], 16) - int(found[3], 16)
    return offsets


def record(script: str, home: Path, folder: Path) -> None:
    """Keeps one run's evidence: its counts, and timer samples from many passes."""
    folder.mkdir()
    passes = max(1, round(SAMPLED_SECONDS / max(count(script, home, folder / "counts"), 0.05)))
    recording = folder / "perf.data"
    perf = f"perf record -q -B -N --no-bpf-event -e cpu-clock:u -c {SAMPLE_PERIOD_NS} -o"
    run(script, home / "plugin", passes, *perf.split(), recording)
    offsets = sampled_offsets(recording, home / "plugin")
    recording.unlink()
    evidence = {"passes": passes, "period_ns": SAMPLE_PERIOD_NS, "samples": sorted(offsets.items())}
    (folder / "timer.json").write_text(json.dumps(evidence))


def extract_branches(script: str, folder: Path) -> dict[int, list[data.Example]]:
    binary, truth = folder.parent / "plugin", read_counters(folder / "counts")
    if not (kept := folder / "simulated-branches.json").exists():
        evidence, _ = branches.simulate(binary, truth, lambda exe: run(script, binary, 1, EXE=exe))
        with finished(kept) as partial:
            partial.write_text(json.dumps(vars(evidence)))
    features = data.Evidence(**json.loads(kept.read_text())).replay(binary, "features")
    return {data.JUDGED_DEPTH: data.labelled(data.parse(features), truth)}


def add(program: Program, corpus: Path, sources: list[str]) -> None:
    home = corpus / program.package
    home.mkdir(exist_ok=True)
    if not (home / "source").exists():
        fetch(program, home)
    build(program, home)
    for script, folder in zip(program.runs, program.run_folders(corpus), strict=True):
        if not folder.exists():
            with finished(folder) as partial:
                record(script, home, partial)
        for source in sources:
            if not (path := folder / f"{source}.examples").exists():
                timer = source == "timer"
                examples = data.extract_timer(folder) if timer else extract_branches(script, folder)
                with finished(path) as partial:
                    partial.write_bytes(pickle.dumps(examples))


def sampled_functions(program: Program, corpus: Path, source: str) -> int:
    by_run = [data.read_examples(folder, source) for folder in program.run_folders(corpus)]
    return len({it.name for depths in by_run for it in depths[max(depths)] if it.samples > 0})


def main() -> None:
    programs = {program.package: program for program in read_manifest()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder to fill")
    parser.add_argument("--only", action="append", choices=programs, metavar="PACKAGE")
    parser.add_argument("--source", action="append", choices=data.SOURCES, help="default: both")
    arguments = parser.parse_args()
    sources = arguments.source or data.SOURCES
    corpus = arguments.corpus.resolve()

    install = f". scripts/packages.sh; install_packages {TOOLS} {LIBRARIES_AND_DATA}"
    subprocess.run(["bash", "-ec", install], cwd=ROOT, check=True)
    if not (corpus / "inputs").exists():
        with finished(corpus / "inputs") as folder:
            folder.mkdir(parents=True)
            inputs.write_all(folder)
    total = 0
    for package in arguments.only or programs:
        try:
            add(programs[package], corpus, sources)
        except subprocess.CalledProcessError as error:
            step = Path(error.cmd[0]).name
            sys.exit(f"{step} failed for {package}; see {corpus / package / 'log'}")
        total += (functions := sampled_functions(programs[package], corpus, sources[0]))
        print(f"{package}: {functions} sampled functions", flush=True)
    print(f"{total} in all")


if __name__ == "__main__":
    main()
