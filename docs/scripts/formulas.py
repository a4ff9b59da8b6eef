"""A MkDocs hook that turns LaTeX into MathML, which browsers show without scripts or downloads."""

import html
import re

from latex2mathml.converter import convert

_FORMULA = re.compile(r'(?s)<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>')


def on_page_content(content: str, **_: object) -> str:
    def render(match: re.Match[str]) -> str:
        tag, latex = match[1], html.unescape(match[2])
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return _FORMULA.sub(render, content)
