"""What all pages have in common. Every value is escaped, so a user's text stays text."""

import base64
import html
from collections.abc import Mapping
from typing import Any

import jinja2

from hiertx.reports.answer import Answer


def render(template: str, answer: Answer, images: Mapping[str, bytes], **values: Any) -> str:
    """`images` holds PNG files, which go inside the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hiertx.reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = _number
    encoded = {name: base64.b64encode(png).decode() for name, png in images.items()}
    return environment.get_template(template).render(answer=answer, images=encoded, **values)


def _number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def inline(page: str) -> str:
    """A page as a notebook's output. The frame keeps its styles, ids and scripts apart from the notebook's."""
    return (
        '<iframe title="hiertx report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 800px; border: 0" srcdoc="{html.escape(page)}"></iframe>'
    )
