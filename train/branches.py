"""Branch records, simulated from a program's exact trace under Valgrind."""

import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from counts import Counters
from data import JUDGED_DEPTH, Evidence

RECORD_LENGTH = 32
INSTRUCTION_NS = 0.25  # Gives counts of instructions the unit that timer samples have.


def build_tool(folder: Path) -> None:
    """Valgrind wants a tool beside its own files."""

    def pkg_config(*options: str) -> list[str]:
        return subprocess.check_output(["pkg-config", *options, "valgrind"], text=True).split()

    shutil.copy("/usr/libexec/valgrind/vgpreload_core-amd64-linux.so", folder)
    flags = "-O2 -DVGA_amd64 -DVGO_linux -DVGP_amd64_linux -fno-stack-protector -fno-builtin"
    flags += " -static -nodefaultlibs -nostartfiles -u _start -Wl,-Ttext-segment="
    flags += pkg_config("--variable=valt_load_address")[0]
    source, tool = Path(__file__).parent / "scripts/branches.c", folder / "branches-amd64-linux"
    libraries = [*pkg_config("--cflags", "--libs"), "-lgcc-sup-amd64-linux"]
    subprocess.run(["gcc", *flags.split(), source, *libraries, "-o", tool], check=True)


def simulate(binary: Path, truth: Counters, run: Callable[[str], object]) -> tuple[Evidence, int]:
    """Has `run` make one pass with a command that stands in for the binary. Returns each recorded
    instruction as a sample, and the number of records, which `truth` only helps to aim at."""
    branches = sum(count for counters in truth.values() for count in counters)
    one_in = max(1, branches // (RECORD_LENGTH * JUDGED_DEPTH))
    passes: Counter[int] = Counter()
    records = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_tool(folder)
        # Valgrind 3.19 cannot read clang's DWARF 5.
        subprocess.run(["strip", "--strip-debug", binary, "-o", folder / "exe"], check=True)
        options = f"-q --tool=branches --vex-guest-chase=no --one-in={one_in}"
        run(f"env VALGRIND_LIB={folder} valgrind {options} --log-file={folder}/%p.log {folder}/exe")
        for log in folder.glob("*.log"):
            for key, count in (line.split() for line in log.open() if line[0] not in "=-"):
                if key == "records":
                    records += int(count)
                else:
                    passes[int(key)] += int(count)
    samples = [list(pair) for pair in sorted(passes.items())]
    return Evidence(max(1, round(one_in * INSTRUCTION_NS)), samples, []), records
