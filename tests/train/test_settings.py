import re
from dataclasses import dataclass

import pytest

from regionfeat.data.errors import SettingError
from regionfeat.train.settings import Settings


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("holdout", ".5", 0.5),
        ("holdout", 0, 0.0),
        ("learning_rate", "1e-3", 0.001),
        ("epochs", " 3 ", 3),
        ("epochs", "none", None),
        ("regions", "Auto", None),
        ("blind", "TRUE", True),
        ("blind", "false", False),
        ("optimizer", "Adam", "adam"),
        ("precision", "auto", "auto"),
        ("patience", "0", 0),
        ("seed", str(2**63 - 1), 2**63 - 1),
    ],
)
def test_a_value_is_read_as_its_settings_type(name, given, expected):
    for settings in (Settings(**{name: given}), Settings().overridden({name.replace("_", "-"): given})):
        assert (getattr(settings, name), type(getattr(settings, name))) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("epochs", 0, "a whole number, at least 1"),
        ("epochs", 2.5, "a whole number"),
        ("epochs", True, "a whole number"),
        ("patience", -1, "a whole number, at least 0"),
        ("most_words", 2001, "a whole number, at least 1 and at most 2,000"),
        ("seed", 2**63, "a whole number"),
        ("seed", "none", "a whole number"),
        ("holdout", 1, "a number, at least 0 and under 1"),
        ("learning_rate", "nan", "a number"),
        ("clip", "inf", "a number"),
        ("blind", "perhaps", "true or false"),
        ("optimizer", "sgd", "adam or adamax or rmsprop"),
    ],
)
def test_a_value_out_of_bounds_is_refused_by_name(name, given, expected):
    with pytest.raises(SettingError, match=f"^{name} must be {expected}.*, not {re.escape(repr(given))}$"):
        Settings().overridden({name: given})


def test_a_users_own_settings_need_only_plain_fields():
    @dataclass(frozen=True)
    class Own(Settings):
        width: int = 8
        label: str = "none"

    changed = Own().overridden({"width": "32", "epochs": "2", "label": "Mixed Case"})
    assert (Own().width, Own().label) == (8, "none")
    assert (type(changed), changed.width, changed.epochs, changed.label) == (Own, 32, 2, "Mixed Case")
    with pytest.raises(SettingError, match=r"^width must be a whole number, not 'wide'$"):
        Own(width="wide")
    with pytest.raises(SettingError, match=r"no setting 'widht'\. Choose from: batch_size, .*, width$"):
        Own().overridden({"widht": 4})


def test_a_heads_own_setting_may_be_of_any_type():
    @dataclass(frozen=True)
    class Wider(Settings):
        widths: tuple[int, ...] = (256, 128)

    assert Wider().overridden({"widths": (8, 4)}).widths == (8, 4)


def test_none_is_the_default_and_a_whole_float_is_a_count():
    assert Settings().overridden({"seed": None, "blind": None, "epochs": 3.0}) == Settings(epochs=3)
