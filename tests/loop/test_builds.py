"""However a program is built, it links as it would without the plugin and can be recompiled."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import PROGRAMS
from swapping import (
    PROBE,
    compile_object,
    flags_of,
    original_results,
    run_swapped,
    swapped_functions,
)

SOURCES = ("builds/main.c", "builds/sums.c", PROBE)
EVERYTHING = {"main", "sum_of_squares"}


def swapped(profix, program):
    return swapped_functions(profix, program, kinds=["optimised"])


def shell(profix, script, **env):
    subprocess.run(["sh", "-ec", script], cwd=profix.folder, env=os.environ | env, check=True)


def output_of(*command):
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize("lto", ["-fno-lto", "-flto=thin", "-flto=full"])
@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_dead_code_and_its_undefined_references_are_dropped(profix, linker, lto):
    flags = ["-DWITH_DEAD_CODE", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    program = profix.build(*SOURCES, flags=[*flags, f"-fuse-ld={linker}", lto])
    assert "dead_" not in output_of("nm", "--defined-only", program)
    assert swapped(profix, program) == EVERYTHING


def test_thin_lto_still_inlines_across_files(profix, capfd):
    flags = ["-flto=thin", "-fuse-ld=lld", "-Rpass=inline"]
    profix.build("server.c", "table.c", flags=flags)
    assert "'table_at' inlined into 'on_read" in "".join(capfd.readouterr())


def test_the_hashes_are_clangs_own_with_and_without_lto(profix):
    def hashes(*flags):
        source = PROGRAMS / "builds/specialised.c"
        ir = output_of(
            "clang-19", "-O2", "-fprofile-generate", "-S", "-emit-llvm", "-o-", source, *flags
        )
        return re.findall(r"@__profd_(\S+) = .*? \{ i64 \S+ i64 (\d+)", ir)

    ours = flags_of(profix, "--cflags")
    assert hashes(*ours) == hashes() != hashes("-flto")
    assert hashes("-flto", *ours) == hashes("-flto") == hashes("-flto=thin", *ours)


def test_an_archive_gives_only_the_members_that_are_needed(profix):
    members = [compile_object(profix, it) for it in ("builds/sums.c", PROBE, "table.c")]
    subprocess.run(["ar", "rc", profix.folder / "libsums.a", *members], check=True)
    program = profix.build("builds/main.c", profix.folder / "libsums.a")
    assert "table_at" not in output_of("nm", program)
    assert swapped(profix, program) == EVERYTHING


def test_objects_without_the_plugin_or_optimisation_run_as_built(profix):
    main = compile_object(profix, "builds/main.c", plugin=False)
    probe = compile_object(profix, PROBE, "-O0")
    assert swapped(profix, profix.build(main, "builds/sums.c", probe)) == {"sum_of_squares"}


def test_a_definition_that_the_linker_passed_over_is_not_used(profix):
    other = compile_object(profix, "builds/sums.c", plugin=False)
    program = profix.build(other, *SOURCES, flags=["-Wl,--allow-multiple-definition"])
    assert swapped(profix, program) == {"main"}


def test_a_partial_link(profix):
    objects = [compile_object(profix, source) for source in SOURCES]
    subprocess.run(["ld", "-r", *objects, "-o", profix.folder / "all.o"], check=True)
    assert swapped(profix, profix.build(profix.folder / "all.o")) == EVERYTHING


def test_a_binary_built_from_an_export(profix):
    program = profix.build(*SOURCES)
    expected = original_results(program)
    run_swapped(profix, "counting", program)
    profix.query("export", "app", "-o", profix.folder / "app.profdata")
    flags = ["-fprofile-use=app.profdata", "-Wprofile-instr-out-of-date", "-Wbackend-plugin"]
    rebuilt = profix.build(*SOURCES, flags=flags, name="rebuilt")
    assert swapped_functions(profix, rebuilt, expected=expected) == EVERYTHING


@pytest.mark.parametrize(
    "script",
    [
        "cmake -G Ninja . && ninja",
        "meson setup out && ninja -C out && cp out/app .",
        "autoreconf -i && ./configure --prefix=$PWD/out && make install && cp out/bin/app .",
    ],
    ids=["cmake", "meson", "autotools"],
)
def test_a_build_system_needs_only_the_two_variables(profix, script):
    for folder in ("builds", "semantics"):
        shutil.copytree(PROGRAMS / folder, profix.folder / folder)
    cflags = " ".join(["-O2", "-Werror", *flags_of(profix, "--cflags")])
    ldflags = " ".join(flags_of(profix, "--libs"))
    script = f"cd builds && {script}"
    shell(profix, script, CC="clang-19", CFLAGS=cflags, LDFLAGS=ldflags)
    libraries = str(profix.folder / "builds/out")
    program = profix.folder / "builds/app"
    found = swapped_functions(profix, program, kinds=["optimised"], LD_LIBRARY_PATH=libraries)
    assert found == EVERYTHING


def test_no_step_warns_of_unused_flags(profix):
    script = """
        echo 'int main(void) { return 0; }' >a.c
        echo nop | tee b.s >c.S
        for step in '-E a.c' '-M a.c' '-S a.c' '-fsyntax-only a.c' '-c a.c' '-c b.s' '-c c.S'; do
            clang-19 -Wall -Wextra -Werror $CFLAGS $step
        done
        clang-19 -Werror $CFLAGS a.o $LDFLAGS
    """
    cflags, ldflags = (" ".join(flags_of(profix, it)) for it in ("--cflags", "--libs"))
    shell(profix, script, CFLAGS=cflags, LDFLAGS=ldflags)


def test_objects_are_reproducible(profix):
    first = compile_object(profix, "semantics/cases.c").read_bytes()
    assert compile_object(profix, "semantics/cases.c").read_bytes() == first


def test_another_clang_is_told_which_one_to_use(profix):
    command = ["clang-14", "-O2", *flags_of(profix, "--cflags"), "-c", PROGRAMS / "table.c"]
    result = subprocess.run(command, cwd=profix.folder, capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("profix: this plugin needs clang 19; compile with clang-19")


SPLIT = """
    {tool}objcopy{version} --only-keep-debug --compress-debug-sections app app.debug
    {tool}strip{version} app
    {tool}objcopy{version} --add-gnu-debuglink=app.debug app
"""


@pytest.mark.parametrize(
    ("flags", "tools"),
    [
        ("-Wl,--build-id", {"tool": "", "version": ""}),
        ("-Wl,--build-id=none -fuse-ld=mold -gz", {"tool": "llvm-", "version": "-19"}),
    ],
    ids=["gnu", "llvm"],
)
def test_ir_and_symbols_can_live_in_a_debug_file(profix, flags, tools):
    program = profix.build(*SOURCES, flags=flags.split())
    shell(profix, SPLIT.format(**tools))
    assert b"PFXI" not in program.read_bytes()

    assert swapped_functions(profix, program) == EVERYTHING
    assert profix.query("top", "app")["functions"][0]["name"] == "sum_of_squares"
    assert profix.query("export", "app", "-o", profix.folder / "out")["counted_functions"] > 0


@pytest.mark.parametrize("flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_the_debug_file_of_another_build_is_refused(profix, flag):
    program = profix.build(*SOURCES, flags=[flag])
    shell(profix, SPLIT.format(tool="", version=""))
    profix.build(*SOURCES, flags=[flag, "-O1"], name="other")
    shell(profix, "objcopy --only-keep-debug other app.debug")

    assert swapped(profix, program) == set()
    assert "from another build" in profix.query("status", "app")["jit"]["reason"]


def test_a_binary_whose_ir_was_removed_is_told_so(profix):
    program = profix.build(*SOURCES)
    shell(profix, "objcopy --remove-section=.debug.profix app")
    assert swapped(profix, program) == set()
    assert "its IR was stripped" in profix.query("status", "app")["jit"]["reason"]
