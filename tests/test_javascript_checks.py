"""`.ci/check-js`, on a copy of the dashboard's scripts with one file added."""

import shutil
import subprocess

import pytest

from rig.workspace import ROOT

SCRIPTS = "src/evalstream/dashboard/static/js"
GOOD = """import { h } from "../dom.js";

/** @param {number} count */
export const badge = (count) => h("span", count.toFixed(0));
"""


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / "node_modules").exists(), reason="run .ci/check-js once, to install its tools")
@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (GOOD, None),
        (GOOD + "debugger;\n", "lint/suspicious/noDebugger"),
        (GOOD.replace('"span"', "'span'"), "Formatter would have printed"),
        (GOOD.replace("toFixed(0)", "toUpperCase()"), "TS2339"),
        (GOOD.replace("{ h }", "{ missing as h }"), "TS2305"),
    ],
    ids=["good", "lint", "format", "type", "import"],
)
def test_a_new_file_is_checked_and_the_exempt_ones_that_it_imports_are_not(tmp_path, source, complaint):
    for folder in (".ci", SCRIPTS):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("package.json", "biome.json", "tsconfig.json"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
    (tmp_path / SCRIPTS / "views/badge.js").write_text(source)
    done = subprocess.run([tmp_path / ".ci/check-js"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == (1 if complaint else 0), done.stdout
    assert (complaint or "Checked") in done.stdout
