"""The files that `waybill conformance` reads and writes: a scenario, a baseline and the reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from waybill.terminal import CANNOT_RUN, Failure

if TYPE_CHECKING:
    from conformance.baseline import Baseline
    from conformance.report import ConformanceReport


def read_scenario(path: Path | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The prompts, and the waivers."""
    import tomllib

    try:
        prompts = tomllib.loads(_read(path)) if path else {}
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path} is not valid TOML: {error}.", CANNOT_RUN) from None
    table = prompts.pop("waivers", {})
    if not isinstance(table, dict):
        raise Failure('The scenario\'s waivers are a table: write [waivers], then "CHECK" = "REASON".', CANNOT_RUN)
    return prompts, _waivers(table, "")


def _waivers(table: dict[str, Any], prefix: str) -> dict[str, str]:
    """TOML reads an unquoted `push.delivery` as a table within a table, so the names are joined again."""
    waivers: dict[str, str] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            waivers |= _waivers(value, f"{prefix}{name}.")
        elif isinstance(value, str) and value.strip():
            waivers[prefix + name] = value
        else:
            raise Failure(f"The scenario's waiver of {prefix + name!r} needs a reason, as text.", CANNOT_RUN)
    return waivers


def read_baseline(path: Path | None, *, must_exist: bool) -> "Baseline":
    """An empty baseline if there is no file, and none is needed."""
    from pydantic import ValidationError

    from conformance.baseline import Baseline

    if path and must_exist and not path.exists():
        raise Failure(f"There is no baseline at {path}. Make one with --write-baseline {path}.", CANNOT_RUN)
    text = _read(path) if path and path.exists() else ""
    try:
        return Baseline.model_validate_json(text) if text.strip() or must_exist else Baseline(failures={})
    except ValidationError:
        advice = "Name a file that --write-baseline wrote, or a new one for it to write."
        raise Failure(f"{path} is not a baseline. {advice}", CANNOT_RUN) from None


def check_writable(*paths: Path | None) -> None:
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            raise Failure(f"Cannot write {path}. Name a file in a folder that exists.", CANNOT_RUN)


def write_baseline(path: Path, baseline: "Baseline") -> None:
    _write(path, baseline.model_dump_json(indent=2) + "\n")


def write_reports(report: "ConformanceReport", *, junit: Path | None, html: Path | None) -> None:
    from conformance.formats import html as html_format
    from conformance.formats import junit as junit_format

    for path, write in (junit, junit_format.write), (html, html_format.write):
        if path:
            _write(path, write(report))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.", CANNOT_RUN) from None
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8. Save it in that encoding.", CANNOT_RUN) from None


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.", CANNOT_RUN) from None
