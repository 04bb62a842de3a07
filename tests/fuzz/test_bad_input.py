import pytest

from . import confined
from .extremes import EXTREMES
from .oracle import Scene, outcome, require_plain
from .targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_generated_input_is_read_or_refused(target):
    outcomes = confined.run("generated", target, 200, 0)["outcomes"]
    # Both must occur, or the inputs do not get past the first check.
    assert 0 < outcomes["accepted"] < sum(outcomes.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_input_ends_quickly(name):
    [found] = confined.run("extreme", name)["outcomes"]
    assert found in EXTREMES[name][0]


def test_the_oracle_notices_each_kind_of_fault():
    for key in "../outside", "legacy/../outside", "claims-45d/other":
        with pytest.raises(AssertionError), Scene() as scene:
            scene.store.delete([key])
    with pytest.raises(ValueError, match="invalid literal"):
        outcome(int, "no library error")
    with pytest.raises(AssertionError):
        require_plain({"a": [object()]})
