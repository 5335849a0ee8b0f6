"""YAML parsing that refuses repeated keys, and documents that would take long to expand."""

from typing import Any

import yaml

from pipeline.common.errors import InputError

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 32


def parse_yaml(text: str | bytes, description: str) -> Any:
    """Return the value of the YAML `text`. Errors call it `description`."""
    try:
        _validate_size(text, description)
        return yaml.load(text, _UniqueKeyLoader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{description} is not valid YAML. Correct this: {error}") from error


def _validate_size(text: str | bytes, description: str) -> None:
    """Raise InputError if `text`, called `description`, is too deep, or too large with its aliases expanded."""
    size_error = InputError(
        f"{description} has more than {MAX_YAML_BYTES:,} bytes with its aliases expanded, which is the limit. "
        "Shorten it."
    )
    if len(text) > MAX_YAML_BYTES:
        raise size_error
    size, open_collections, sizes_by_anchor = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            # An alias inside its own anchor expands without end.
            sizes_by_anchor[event.anchor], size = MAX_YAML_BYTES, size + 2
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes_by_anchor[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes_by_anchor[event.anchor] = len(event.value) + 2
            size += sizes_by_anchor[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes_by_anchor.get(event.anchor, 0)
        if size > MAX_YAML_BYTES:
            raise size_error
        if len(open_collections) > MAX_YAML_DEPTH:
            raise InputError(f"{description} nests more than {MAX_YAML_DEPTH} levels, which is the limit. Flatten it.")


class _UniqueKeyLoader(yaml.CSafeLoader):
    """PyYAML keeps the last of two equal keys, although the specification forbids them."""

    def construct_document(self, node: yaml.Node) -> Any:
        nodes = [node]
        for parent in nodes:
            if isinstance(parent, yaml.SequenceNode):
                nodes += parent.value
            elif isinstance(parent, yaml.MappingNode):
                seen_keys = set()
                for key, value in parent.value:
                    if str(key.value) in seen_keys:
                        raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}.")
                    seen_keys.add(str(key.value))
                    nodes.append(value)
        return super().construct_document(node)
