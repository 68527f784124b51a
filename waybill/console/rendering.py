"""Templates and static files. Nothing is loaded until the first page is asked for."""

import hashlib
from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from gateway.repairs import REPAIRS
from waybill.console import formatting, lists, wording

if TYPE_CHECKING:
    from jinja2 import Environment

SCRIPTS = ("console.js", "drafts.js", "live.js")
STATIC = {"console.css": "text/css", "icon.svg": "image/svg+xml"} | dict.fromkeys(SCRIPTS, "text/javascript")


class Renderer:
    def render(self, template: str, **values: Any) -> str:
        return self._environment.get_template(template).render(values)

    @cached_property
    def static(self) -> dict[str, bytes]:
        return {name: files("waybill.console").joinpath("static", name).read_bytes() for name in STATIC}

    @cached_property
    def _environment(self) -> "Environment":
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(
            loader=PackageLoader("waybill.console"),
            autoescape=True,
            undefined=StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(formatting.FILTERS, for_page=wording.for_page, explained=wording.explained)
        environment.globals["scripts"] = SCRIPTS
        environment.globals.update(page_links=lists.page_links, repair_meanings=REPAIRS)
        environment.globals["static_digest"] = hashlib.sha256(b"".join(self.static.values())).hexdigest()[:12]
        return environment
