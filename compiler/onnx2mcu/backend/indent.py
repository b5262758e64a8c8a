"""Indents C by its braces, so that templates can nest each other freely."""

import re

_NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?(?:\*/|$)')
_STEP = "    "


def indent(source: str) -> str:
    lines: list[str] = []
    depth, continued, in_comment, in_macro = 0, False, False, False
    depth_at_if: list[int] = []
    for raw in source.splitlines():
        line = raw.strip()
        if in_comment:
            lines.append(f"{_STEP * depth} {line}".rstrip())
            in_comment = "*/" not in line
        elif in_macro or line.startswith("#"):
            lines.append(raw.rstrip() if in_macro else line)
            in_macro = line.endswith("\\")
            if line.startswith("#if"):
                depth_at_if.append(depth)
            elif line.startswith(("#else", "#elif")):
                depth = depth_at_if[-1]
            elif line.startswith("#endif"):
                depth_at_if.pop()
        elif line:
            code = _NOT_CODE.sub(lambda found: '""' * (found[0][0] == '"'), line).strip()
            outdented = code.startswith(("}", "case ", "default:"))
            lines.append(_STEP * (depth - outdented + (continued and code[:1] not in "{}")) + line)
            depth += code.count("{") - code.count("}")
            continued = not code.endswith((";", "{", "}", "},", ":")) if code else continued
            in_comment = line.rfind("/*") > line.rfind("*/") and not line.startswith('"')
        elif lines and lines[-1] and not lines[-1].endswith("{"):
            lines.append("")
    return "\n".join(lines).rstrip() + "\n"
