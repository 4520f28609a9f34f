import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from proxygp.cli.arguments import for_hydra


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("features=[Höhe]", ["Höhe"]),
        ("features=[Höhe, 0,温度,air temp]", ["Höhe", 0, "温度", "air temp"]),
        ("features=[mass (kg, dry),speed [m/s],Kim's]", ["mass (kg, dry)", "speed [m/s]", "Kim's"]),
        ("features=['a,b', \"c]\",3.10,true]", ["a,b", "c]", "3.10", "true"]),
        ("features=[]", []),
        ("features=null", None),
        ("target=[Größe,-1]", ["Größe", -1]),
        ("groups=Lösung (A)", "Lösung (A)"),
        ("read.categories=[Bäume]", ["Bäume"]),
        ("read.missing=[-200,<LOD]", [-200, "<LOD"]),
        ("read.missing=-200", [-200]),
        ("name=Höhe", "Höhe"),
    ],
)
def test_names_reach_the_config_as_typed(argument, value):
    (override,) = OverridesParser.create().parse_overrides(for_hydra([argument]))
    assert override.value() == value


def test_a_sweep_over_lists_stays_a_sweep():
    (override,) = OverridesParser.create().parse_overrides(for_hydra(["features=[Höhe,a],[b]"]))
    assert list(override.sweep_string_iterator()) == ["['Höhe',a]", "[b]"]
