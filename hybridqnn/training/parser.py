"""The config parser, with errors of one line that name the key and what is allowed."""

from __future__ import annotations

import difflib
import pkgutil
import re
from collections.abc import Iterable, Iterator
from json import detect_encoding
from pathlib import Path
from typing import Any, Literal, NoReturn, get_origin

import yaml
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import Path_fr
from lightning.pytorch.cli import LightningArgumentParser

from .. import public  # noqa: F401  a config may give a class by its bare name only once that is loaded
from ..files import write_atomically

_UNKNOWN_KEY = re.compile(r"(?:Option '|does not accept option '|unrecognized arguments: -*)([^'=\s]+)")
_CLASS = re.compile(r"Problem with given class_path '(.+)'")
_KEY = re.compile(r'Parser key "(.+?)":')
_UNKNOWN_CLASS = re.compile(r"Expected a dot import path string: (\S+)")
_PADDING = re.compile(
    r"Does not validate|Subtypes:|Errors:|Problem with given|Expected a path but|Given value|Subclass types|"
    r"a class path|a dict with|$"
)


class Parser(LightningArgumentParser):
    """Raises `ValueError` where jsonargparse would print every type that it tried, and exit."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # a nested parser, whose errors the outer one collects
            super().error(message, ex)
        raise ValueError(explain(message, getattr(ex, "subcommand_parser", None) or self)) from None

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        """YAML is Unicode, which jsonargparse would read in the locale's encoding."""
        if not Path(path).is_file():
            return super().parse_path(path, *args, **kwargs)
        content = Path(path).read_bytes()
        with Path_fr(path).relative_path_context():
            return self.parse_string(
                content.decode(detect_encoding(content)), Path(path).name, *args, **kwargs
            )

    def save(self, config: Namespace, path: Any, **_: Any) -> None:
        """Every setting in one file, in UTF-8."""
        write_atomically(path, self.dump(config, skip_none=False).encode())

    def _check_value_key(self, action: Any, value: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        """jsonargparse takes null for "not given" whatever the type, and then passes None on."""
        hint = getattr(action, "_typehint", None)
        is_plain = hint in (int, float, bool, str) or get_origin(hint) in (Literal, tuple)
        if value is None and is_plain and action.default is not None:
            raise TypeError(
                f'Parser key "{key}": null is not allowed; give a value such as {action.default}, the default'
            )
        return super()._check_value_key(action, value, key, *args, **kwargs)


def explain(message: str, parser: ArgumentParser) -> str:
    """The first cause in one of jsonargparse's messages."""
    path = [key for key in _KEY.findall(message) if key != "config"]
    if unknown := _UNKNOWN_KEY.search(message):
        if classes := _CLASS.findall(message):
            parser = ArgumentParser()
            parser.add_class_arguments(pkgutil.resolve_name(classes[-1]), fail_untyped=False)
        return _unknown_key(
            path, unknown[1], [action.dest for action in parser._actions if action.dest != "help"]
        )
    if unknown := _UNKNOWN_CLASS.search(message):
        cause = f"no class is named {unknown[1]!r}; give one of the kind that this key takes, or module.Class"
    elif "\n" in message and "Union subtypes" not in message:
        cause = " ".join(_KEY.sub("", message).split())
    else:
        cause = _innermost_cause(message)
    if path == ["optimizer"] and cause.endswith("required: model"):
        cause = "the natural gradient is chosen as a callback: --trainer.callbacks+=NaturalGradientCallback"
    cause = re.sub(r"a <class '(.+?)'>", r"a value of type \1", cause).replace("a typing.Literal", "one of ")
    return f"{'.'.join(path)}: {cause}" if path else cause


def _innermost_cause(message: str) -> str:
    """Of the types that were tried in turn for the deepest key, the one that got furthest says most."""
    lines = [line.strip(" -") for line in _KEY.split(message)[-1].splitlines()]
    given = next((line for line in lines if line.startswith("Given value:")), "")
    own = lines[: lines.index(given)] if given else lines
    causes = [line for line in own if not _PADDING.match(line)] or [message]
    if telling := [line for line in causes if not line.startswith(("Expected", "Not a valid subclass"))]:
        return telling[0]
    if "Got value" in causes[0]:
        return causes[0]
    tried = (re.sub("^Expected |^Not a valid (?=subclass)", "", line).rstrip(".") for line in causes)
    return f"Expected {' or '.join(dict.fromkeys(tried))}. {given}".strip()


def _unknown_key(path: list[str], key: str, known: Iterable[str]) -> str:
    """Go down the key's parts to the first that does not exist, and list what could stand there."""
    options = [name.split(".") for name in known]
    for part in key.split("."):
        allowed = list(dict.fromkeys(option[0] for option in options if option))
        if part not in allowed:
            break
        path, options = [*path, part], [option[1:] for option in options if option[:1] == [part]]
    guess = "".join(f" (did you mean {each!r}?)" for each in difflib.get_close_matches(part, allowed, n=1))
    keys = ", ".join(allowed) or "class_path, init_args"
    return f"{'.'.join(path) or 'the config'} has no key {part!r}{guess}; the keys are {keys}"


def check_config_file(path: Path) -> None:
    """Refuse what YAML lets pass: it keeps only the last of two equal keys, and reads a blank as null."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{path} holds no settings; a config has sections such as model, data and trainer")
    for key, fault in _faults(root):
        raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} {fault}")


def _faults(node: yaml.Node) -> Iterator[tuple[yaml.Node, str]]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _faults(item)
    elif isinstance(node, yaml.MappingNode):
        for i, (key, value) in enumerate(node.value):
            if any(key.value == earlier.value for earlier, _ in node.value[:i]):
                yield key, "is given twice; keep one"
            if value.value == "" and value.tag.endswith(":null"):
                yield key, "has no value; give one, or remove the line for the default"
            yield from _faults(value)
