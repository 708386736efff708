"""Random programs give a plain build's checksum. PROFIX_CSMITH_SEEDS=FIRST-LAST tries others."""

import os
import subprocess

import pytest
from conftest import PROGRAMS
from swapping import PROBE, skipped_functions, swapped_functions

FIRST, LAST = map(int, os.environ.get("PROFIX_CSMITH_SEEDS", "1-6").split("-"))
BUILDS = [
    "-O2",
    "-O1 -fno-pic -no-pie",
    "-O3 -fPIC -fuse-ld=mold",
    "-Os -ffunction-sections -fdata-sections -Wl,--gc-sections",
    "-O2 -flto -fuse-ld=lld",
]
SECONDS = 2  # Some programs never end, and the others take a millisecond.


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_random_program(profix, seed):
    source = profix.folder / "random.c"
    text = subprocess.check_output(["csmith", "--seed", str(seed)], cwd=profix.folder, text=True)
    text = text.replace("platform_main_begin();", "PROBE();")
    source.write_text(f'#include "{PROGRAMS}/semantics/probe.h"\n{text}')
    flags = [*BUILDS[seed % len(BUILDS)].split(), "-w", "-I/usr/include/csmith"]
    plain = profix.build(source, PROBE, flags=flags, plugin=False, name="plain")
    try:
        expected = subprocess.check_output([plain], env={}, text=True, timeout=SECONDS).splitlines()
    except subprocess.SubprocessError:
        pytest.skip("even the plain build crashes or does not end")

    program = profix.build(source, PROBE, flags=flags)
    assert swapped_functions(profix, program, expected=expected) == {"main"}
    assert set(skipped_functions(profix)) == {"probe"}
