"""Finds templates/ and runtime_c/, and sets up Jinja for them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2

from onnx2mcu import text

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds both folders inside the package; a checkout has them at its top level.
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent.parent
TEMPLATES = _ROOT / "templates"
RUNTIME_C = _ROOT / "runtime_c"


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    jinja.filters.update(c_comment=text.c_comment, c_string=text.c_string, printable=text.printable)
    return jinja


def render(template: str, /, **values: object) -> str:
    return environment().get_template(template).render(values)


@cache
def macro(template: str, name: str) -> Callable[..., str]:
    found: Callable[..., str] = getattr(environment().get_template(template).module, name)
    return found
