"""Every name, parameter, config key, command and flag that was released is still there.

released_surface.txt is what `python -m rig.public_surface` printed at commit 05c3f92, less the constructors that
no user calls and the words of `--help` that only look like flags. Add to it at a release.
"""

from pathlib import Path

from rig.public_surface import surface


def test_nothing_that_was_released_is_gone():
    released = Path(__file__).with_name("released_surface.txt").read_text().splitlines()
    assert sorted(set(released) - surface()) == []
