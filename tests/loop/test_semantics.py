"""Swapped code does what the original did, or is skipped with a reason."""

import pytest
from swapping import (
    PROBE,
    compile_object,
    original_results,
    run_swapped,
    skipped_functions,
    swapped_functions,
)

C_SOURCES = ("semantics/cases.c", "semantics/other.c", PROBE)
C_SWAPPED = {
    *("statics", "statics_elsewhere", "thread_locals", "on_another_thread", "on_the_stack"),
    *("variadic", "by_value", "addresses", "through_a_constant_table", "dispatch", "jumps_back"),
    *("weak_symbols", "aliases_and_ifuncs", "floating_point", "rounding_mode"),
}
C_SKIPPED = {
    "skipped_assembly": "it has inline assembly",
    "skipped_setjmp": "it calls setjmp or vfork",
    "skipped_stored_label": "it stores or passes on the addresses of its labels",
    "skipped_weak": "it is weak, so another may stand in for it",
    "skipped_wide_vectors": "it passes wide vectors by value",
}
CXX_SWAPPED = {
    *("exceptions", "rethrows", "throws_from_new_code", "type_information", "guarded_static"),
    *("shared_copies", "uses_shared_copies", "next_ticket", "accumulate", "thread_local_objects"),
}
LIBRARY_SWAPPED = {
    *("run_library", "replaceable", "uses_replaceable", "uses_limits", "unrelated"),
    *("protected_function", "hidden_function"),
}
GC = "-ffunction-sections -fdata-sections -Wl,--gc-sections"
SHARED = ["-fPIC", "-shared"]


@pytest.mark.parametrize(
    "flags",
    [
        "-O2",
        "-O1 -fno-pic -no-pie -fuse-ld=mold",
        "-O3 -fcf-protection -fstack-protector-all -fno-plt -fPIC",
        f"-Os -g -fuse-ld=lld {GC}",
        "-flto=thin -fuse-ld=lld",
        f"-flto {GC}",
    ],
)
def test_c(profix, flags):
    flags = [*flags.split(), "-lm"]
    plain = profix.build(*C_SOURCES, flags=flags, plugin=False, name="plain")
    program = profix.build(*C_SOURCES, flags=flags)

    assert swapped_functions(profix, program, expected=original_results(plain)) == C_SWAPPED
    assert C_SKIPPED.items() <= skipped_functions(profix).items()


@pytest.mark.parametrize(
    "flags",
    [
        "-O2",
        f"-Os -fno-pic -no-pie -static-libgcc -static-libstdc++ -fuse-ld=mold {GC}",
        f"-O3 -flto=thin -fuse-ld=lld {GC}",
    ],
)
def test_cxx(profix, flags):
    sources = ("semantics/classes.cpp", "semantics/shapes.cpp", compile_object(profix, PROBE))
    program = profix.build(*sources, compiler="clang++-19", flags=flags.split())
    assert swapped_functions(profix, program) == CXX_SWAPPED


@pytest.mark.parametrize("debug", ["-gline-tables-only", "-g"])
def test_rounding_tail_calls_and_dlsym_do_not_depend_on_what_a_compile_sees(profix, debug):
    sources = ("semantics/accidents.c", "semantics/accidents_other.c", PROBE)
    program = profix.build(*sources, flags=[debug])
    assert swapped_functions(profix, program) == {"rounding", "looks_up"}
    assert original_results(program)[0] == "0x0p+0 0x0p+0"


def bypassed_functions(profix, *flags, **env):
    program = profix.build("semantics/shortcuts.c", PROBE, flags=[*flags, "-lm"])
    expected = original_results(program, **env)
    assert run_swapped(profix, "counting", program, **env) == (expected, set())
    results, bypassed = run_swapped(profix, "optimised", program, **env)
    assert results == expected
    return bypassed


@pytest.mark.parametrize("flags", ["-O2", "-g -fno-math-errno -fno-plt"])
def test_shortcuts_past_the_c_library_give_its_results(profix, flags):
    assert bypassed_functions(profix, *flags.split()) == {"fmod", "memcpy", "memmove"}


def test_no_shortcut_passes_a_preloaded_function(profix):
    flags = [*SHARED, "-DFMOD=fmod", "-lm"]
    library = profix.build("semantics/floored.c", flags=flags, plugin=False, name="floored.so")
    assert bypassed_functions(profix, LD_PRELOAD=str(library)) == set()


def test_no_shortcut_passes_a_function_that_only_a_library_sees(profix):
    flags = [*SHARED, "-DFMOD=fmod", "-lm"]
    own = profix.build("semantics/floored.c", flags=flags, plugin=False, name="floored.so")
    flags = [*SHARED, "-lm"]
    library = profix.build("semantics/shortcuts.c", PROBE, own, flags=flags, name="libcases.so")
    command = (profix.build("semantics/loader.c"), library)
    assert run_swapped(profix, "optimised", *command)[0] == original_results(*command)


@pytest.mark.parametrize("name", ["fmod", "__wrap_fmod"])
def test_no_shortcut_passes_the_binarys_own_function(profix, name):
    flags = [f"-DFMOD={name}", "-fvisibility=hidden"]
    own = compile_object(profix, "semantics/floored.c", *flags, plugin=False)
    wrap = ["-Wl,--wrap=fmod"] if "wrap" in name else []
    program = profix.build("semantics/shortcuts.c", PROBE, own, flags=[*wrap, "-lm"])
    assert run_swapped(profix, "optimised", program)[0] == original_results(program)


def test_inline_functions_that_two_binaries_define(profix):
    cxx = {"compiler": "clang++-19"}
    probe = compile_object(profix, PROBE, "-fPIC")
    library = profix.build("semantics/shapes.cpp", probe, flags=SHARED, name="libshapes.so", **cxx)
    program = profix.build("semantics/classes.cpp", library, **cxx)
    assert swapped_functions(profix, program) == CXX_SWAPPED


def build_library(profix, *flags):
    sources = ("semantics/library.c", "semantics/library_front.c", PROBE)
    return profix.build(*sources, flags=[*SHARED, *flags], name="libcases.so")


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=bfd",
        "-fuse-ld=lld -fsemantic-interposition -fcf-protection",
        "-fuse-ld=mold -fno-plt -Wl,-z,now",
        "-fno-semantic-interposition",
        "-Wl,-Bsymbolic-functions",
        f"-Wl,--version-script=exports.map {GC}",
        "-flto=thin -fuse-ld=lld",
    ],
)
def test_a_shared_library(profix, flags):
    exports = "V1 { global: run_library; calls; *_per_thread; probe; report; local: *; };"
    (profix.folder / "exports.map").write_text(exports)
    library = build_library(profix, *flags.split())
    program = profix.build("semantics/host.c", library, flags=["-fno-pic", "-no-pie"])
    assert swapped_functions(profix, program) == LIBRARY_SWAPPED | {"main"}


@pytest.mark.parametrize("flags", ["-O2", "-fsemantic-interposition"])
def test_interposed_definitions_and_their_users_are_skipped(profix, flags):
    program = profix.build("semantics/host.c", build_library(profix, flags))
    preload = str(profix.build("semantics/preload.c", flags=SHARED, plugin=False, name="pre.so"))
    assert original_results(program) != original_results(program, LD_PRELOAD=preload)

    # Code from a run without the interposer must not be reused.
    assert "replaceable" in swapped_functions(profix, program)
    swapped = swapped_functions(profix, program, LD_PRELOAD=preload)
    assert LIBRARY_SWAPPED - swapped == {"replaceable", "uses_replaceable", "uses_limits"}
    reasons = skipped_functions(profix)
    assert reasons["replaceable"] == "another binary's definition is interposed"
    assert reasons["uses_limits"] == "it may have inlined a definition that is interposed"


def test_a_plt_entry_as_a_functions_address_blocks_only_its_users(profix):
    flags = ["-fno-pic", "-no-pie", "-DTAKES_ADDRESS"]
    program = profix.build("semantics/host.c", build_library(profix), flags=flags)
    swapped = swapped_functions(profix, program)
    assert LIBRARY_SWAPPED - swapped <= {"replaceable", "uses_replaceable"}


def test_a_library_that_is_loaded_and_unloaded(profix):
    library = build_library(profix)
    program = profix.build("semantics/loader.c")
    assert swapped_functions(profix, program, library) == LIBRARY_SWAPPED
