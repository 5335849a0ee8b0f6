"""Loading and validating configs."""

import pytest

from pipeline.common.errors import InputError
from specformer.settings.loading import BUILTIN_CONFIG_DIRECTORY
from specformer.settings.schema import load_config


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.widht=8"], "model.widht: unknown key. Did you mean model.width?"),
        (["lr=0.1"], "Did you mean train.lr?"),
        (["model.p_feat=1.5"], "model.p_feat: 1.5 is invalid"),
        (["spectrum.k=many"], "spectrum.k: 'many' is invalid"),
        (["model.heads=3"], "a multiple of heads"),
        (["train.lr"], "Write key=value"),
        (["train.lr=[1"], "not valid YAML"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError) as error:
        load_config(BUILTIN_CONFIG_DIRECTORY / "demo.yaml", overrides)
    assert message in str(error.value)


def test_all_configs_are_valid_and_cover_table_2():
    paths = [path for path in BUILTIN_CONFIG_DIRECTORY.rglob("*.yaml") if path.parent.name != "jobs"]
    graphs = {load_config(path, ["data.graph=demo"] * path.stem.startswith("own")).data.graph for path in paths}
    assert graphs >= {"Chameleon", "Squirrel", "Actor", "Penn94", "Cora", "CiteSeer", "Photo", "ogbn-arxiv"}
