"""Reads the settings from their three sources, and says where a wrong one came from."""

import os
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource
from pydantic_settings import SettingsError as UndecodableVariable

from waybill.locations import SettingsError, find_config, read_config
from waybill.settings import Settings

_PREFIX = "waybill_"
_CLIENT_VARIABLES = {"waybill_config", "waybill_url", "waybill_key"}
_PATHS = [("data_dir",), ("files",), ("tls", "certificate"), ("tls", "key")]


def load_settings(config: Path | None, flags: Mapping[str, Any], warn: Callable[[str], None]) -> Settings:
    """Flags that are None were not given. Raises SettingsError."""
    path = find_config(config)
    named: set[str] = set()
    from_file = _read_file(path, named) if path else {}
    from_variables = _read_variables(named, warn)
    from_flags = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings.model_validate(_merge(_merge(from_file, from_variables), from_flags))
    except ValidationError as error:

        def source(keys: tuple[str, ...]) -> str:
            if keys[0] in from_flags:
                return "--" + keys[0].replace("_", "-")
            if _find(from_variables, keys) is not None or not path:
                return (_PREFIX + "__".join(keys)).upper()
            return f"`{'.'.join(keys)}` in {path}"

        raise SettingsError("\n".join(_explain(found, source) for found in error.errors())) from None


def _read_file(path: Path, named: set[str]) -> dict[str, Any]:
    """The file's settings, with references followed and paths taken from the file's folder."""

    def follow(value: Any, where: str) -> Any:
        match value:
            case {"env": str(name)} if len(value) == 1:
                named.add(name.lower())
                if not os.environ.get(name):
                    raise SettingsError(f"`{where}` in {path} names the variable {name}, which is not set.")
                return os.environ[name]
            case {"file": str(name)} if len(value) == 1:
                return _read_secret(path.parent / Path(name).expanduser(), f"`{where}` in {path}")
            case dict():
                return {key: follow(item, f"{where}.{key}") for key, item in value.items()}
            case list():
                return [follow(item, where) for item in value]
        return value

    settings = {key: follow(value, key) for key, value in read_config(path).items()}
    for *tables, key in _PATHS:
        if isinstance(relative := _find(settings, [*tables, key]), str) and "://" not in relative:
            _find(settings, tables)[key] = str(path.parent.absolute() / Path(relative).expanduser())
    agents = settings.get("agents")
    for agent in agents.values() if isinstance(agents, dict) else ():
        _anchor_program(agent, path.parent.absolute())
    return settings


def _anchor_program(agent: Any, folder: Path) -> None:
    """A `command` runs in the file's folder by default, and its `cwd` or an `acp`'s is taken from there."""
    if isinstance(_find(agent, ["command"]), list):
        agent["command"] = {"run": agent["command"]}
    if isinstance(_find(agent, ["command"]), dict):
        agent["command"].setdefault("cwd", ".")
    for source in ("command", "acp"):
        if isinstance(cwd := _find(agent, [source, "cwd"]), str):
            agent[source]["cwd"] = os.path.normpath(folder / Path(cwd).expanduser())


def _read_secret(path: Path, where: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise SettingsError(f"{where} names the file {path}, which cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{where} names the file {path}, which is not UTF-8 text.") from None


def _read_variables(named: set[str], warn: Callable[[str], None]) -> dict[str, Any]:
    source = EnvSettingsSource(
        Settings,  # type: ignore[arg-type]
        case_sensitive=False,
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
    )
    known: dict[str, str | None] = {}
    for name, value in source.env_vars.items():
        if not name.startswith(_PREFIX) or name in _CLIENT_VARIABLES:
            continue
        field: Any = Settings
        for key in name.removeprefix(_PREFIX).split("__"):
            field = source.next_field(field, key)
        if name == "waybill_port" and str(value).startswith("tcp://"):
            warn("WAYBILL_PORT is ignored: it holds an address, as Kubernetes sets for a service named waybill.")
        elif field is not None:
            known[name] = value and value.strip()
        elif name not in named:
            warn(f"{name.upper()} is not a setting, and is ignored.")

    settings: dict[str, Any] = {}
    for name, value in sorted(known.items()):
        source.env_vars = {name: value}
        try:
            settings = _merge(settings, source())
        except UndecodableVariable:
            raise SettingsError(f'{name.upper()} must be JSON, as in ["a", "b"] or {{"name": "value"}}.') from None
    return settings


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def _find(table: Any, keys: Iterable[str]) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _explain(error: ErrorDetails, source: Callable[[tuple[str, ...]], str]) -> str:
    keys = tuple(key for key in error["loc"] if isinstance(key, str) and key != "[key]")
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if not keys:
        return f"{message}."
    if error["type"] != "extra_forbidden":
        return f"{source(keys)}: {message}."
    if len(keys) > 1 and keys[-1] in Settings.model_fields:
        return f"{source(keys)} is not a setting. Move `{keys[-1]}` above the first [table]."
    near = get_close_matches(keys[-1].lower(), _setting_names(), n=1)
    hint = f"Did you mean `{near[0]}`?" if near and near[0] != keys[-1] else "See docs/reference/settings.md."
    return f"{source(keys)} is not a setting. {hint}"


def _setting_names() -> set[str]:
    schema = Settings.model_json_schema(by_alias=False)
    return {name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", ())}
