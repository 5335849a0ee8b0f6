"""YAML that would be misread, or would take long to expand."""

import pytest

from pipeline.common.errors import InputError
from specformer.settings.yaml_text import parse_yaml

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spectra: [1]\nspectra: [2]", "line 2 repeats the key 'spectra'"),
        ("a:\n- {k: 1, k: 2}", "repeats the key 'k'"),
        ("[" * 900 + "]" * 900, "more than 32 levels"),
        (ALIAS_BOMB, "aliases expanded"),
        ("&a [*a]", "aliases expanded"),
        ("a: " + "9" * 5000, "not valid YAML"),
    ],
    ids=["repeated", "repeated inside", "deep", "bomb", "recursive", "long integer"],
)
def test_it_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "job.yaml")


def test_a_merged_key_may_be_overridden():
    assert parse_yaml("a: &a {k: 1, j: 2}\nb: {<<: *a, k: 3}", "job.yaml")["b"] == {"k": 3, "j": 2}
