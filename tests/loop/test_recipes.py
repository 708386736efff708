"""What a hot function does decides how it is optimised, or that it is left alone."""

import json
import re

import pytest
from conftest import checksums_of, finish


def status_once_compiled(profix, kind):
    program = profix.build("adaptive/kinds.c", flags=[f"-DKIND={kind}"])
    app = profix.run("--", program)
    status = profix.wait(lambda it: it["jit"]["installed"] or app.poll())
    assert finish(app) == checksums_of(program)
    return status


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [("arithmetic", "loops and arithmetic"), ("branches", "branches"), ("calls", "calls")],
)
def test_the_recipe_fits_the_hot_function(profix, kind, recipe):
    status = json.dumps(status_once_compiled(profix, kind))
    assert set(re.findall(r"(\w[\w ]*: \d+ functions?)", status)) == {f"{recipe}: 1 function"}


def test_code_that_waits_for_io_is_skipped_unless_it_leads_into_hot_code(profix):
    skipped = status_once_compiled(profix, "output")["jit"]["skipped"]
    waiting = [it["function"] for it in skipped if it["reason"] == "it mostly waits for I/O"]
    assert waiting == ["flush"]
