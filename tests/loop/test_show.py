"""`show` puts the profile beside the source."""

import re

import pytest
from conftest import PROGRAMS, finish

SOURCE = (PROGRAMS / "explained.c").read_text()
LINE = {
    found[1]: number
    for number, text in enumerate(SOURCE.splitlines(), 1)
    if (found := re.search(r"/\* (\w+) \*/$", text))
}


def profile(profix, source, *options):
    app = profix.run(*options, "--", profix.build(source, flags=[f"-I{PROGRAMS}"]))
    profix.sampled(300)
    finish(app)
    (function,) = profix.query("show", "app", "explained")["functions"]
    return function


def by_line(items):
    return {it["line"]: it for it in items}


def test_counted_lines_trips_bias_chain_and_calls(profix):
    function = profile(profix, "explained.c", "--swap", "counting")
    lines, calls = by_line(function["lines"]), function["calls"]

    assert {it["origin"] for it in lines.values()} == {"counted"}
    per_call = {name: lines[LINE[name]]["count"] / calls for name in ("chain", "rare", "never")}
    assert per_call == pytest.approx({"chain": 50, "rare": 0.1, "never": 0}, rel=0.02, abs=1e-3)
    (loop,) = function["loops"]
    assert (loop["line"], loop["longest_chain"]) == (LINE["loop"], 4)
    assert 49.5 < loop["trips"] < 51.5  # The test that ends it may count as a trip.
    assert by_line(function["branches"])[LINE["branch"]]["bias"] == pytest.approx(0.9, abs=0.01)
    (callee,) = function["callees"]
    assert (callee["callee"], callee["count"]) == ("getpagesize", lines[LINE["rare"]]["count"])


def test_the_source_is_shown_as_text_until_it_changes(profix):
    source = profix.folder / "saved on windows.c"
    text = "\ufeff" + SOURCE.replace("    ", "\t").replace("chain */", "\x1b[2J */")
    source.write_bytes(text.replace("\n", "\r\n").encode())
    lines = by_line(profile(profix, source, "--no-jit", "--no-bursts")["lines"])
    assert (lines[LINE["chain"]]["origin"], lines[LINE["never"]]["origin"]) == (
        "sampled",
        "inferred",
    )
    assert lines[LINE["chain"]]["cpu_seconds"] > 0.2

    shown = profix.ctl("show", "app", "explained").stdout
    assert re.search(rf"sampled +{LINE['chain']} {{10}}hash = .* \\u001b\[2J \*/\n", shown)
    assert "rough estimate" in shown
    source.write_text("\n" + SOURCE)
    shown = profix.ctl("show", "app", "explained").stdout
    assert "has changed" in shown
    assert "hash" not in shown
    source.unlink()
    assert "cannot be read" in profix.ctl("show", "app", "explained").stdout
    assert "no function named 'explain'" in profix.refusal("show", "app", "explain")
