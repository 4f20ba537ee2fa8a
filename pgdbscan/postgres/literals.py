"""Escaping that makes the package's SQL independent of standard_conforming_strings.

Overriding that setting instead would change the meaning of the caller's filters, triggers and functions.
"""

import re

# A literal continues after whitespace that contains a newline. Dollar-quoted text is scanned as SQL.
_TOKEN = re.compile(
    r"""--[^\n]*
    | "[^"\n]*"
    | \b[Ee]'(?:[^'\\]|\\.|''|'[ \t]*\n\s*')*'
    | (?P<standard>'(?:[^']|''|'[ \t]*\n\s*')*')""",
    re.VERBOSE | re.DOTALL,
)


def convert_to_escape_strings(script: str) -> str:
    """Rewrite each standard string literal that contains a backslash as the equivalent E'...' literal."""

    def convert_token(match: re.Match[str]) -> str:
        token = match[0]
        return "E" + token.replace("\\", "\\\\") if match["standard"] and "\\" in token else token

    return _TOKEN.sub(convert_token, script)
