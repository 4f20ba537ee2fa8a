"""Calling the stored functions' plan steps on a database where they are not installed.

A step is a PL/pgSQL function with at most one OUT or INOUT parameter. It ends with EXIT, never with RETURN, and
calls another step only in a statement `variable := pgdbscan._step(...);` or `PERFORM pgdbscan._step(...);`.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from psycopg import sql

from pgdbscan.postgres.installer import read_function_scripts
from pgdbscan.postgres.literals import convert_to_escape_strings
from pgdbscan.postgres.statements import Connection, execute_script

_DEFINITION = re.compile(
    r"FUNCTION pgdbscan\.(\w+)\(([^()]*)\)\s*(?:RETURNS void\s+)?LANGUAGE plpgsql AS \$body\$(.*?)\$body\$", re.DOTALL
)
_PARAMETER = re.compile(r"(?:(OUT|INOUT) )?(\w+) ([^,]+)")
_LITERAL = r"'(?:[^']|'')*'"
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*) | '(?:[^']|'')*' | (?P<tag>\$[a-z]*\$).*?(?P=tag) | [][(),] | \bRETURN\b
    | (?P<call>(?:(?P<target>\w+)\ :=\ |(?P<perform>PERFORM\ ))?\bpgdbscan\.(?P<name>\w+)\()""",
    re.VERBOSE | re.DOTALL,
)

# A DO block has neither arguments nor a result, so both are passed in a setting. Without check_function_bodies,
# the server parses only the statements that it executes.
_SCRIPT = """
    SELECT pg_catalog.set_config('pgdbscan.search_path', pg_catalog.current_setting('search_path'), true),
        pg_catalog.set_config('pgdbscan.check_bodies', pg_catalog.current_setting('check_function_bodies'), true),
        pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
        pg_catalog.set_config('check_function_bodies', 'off', true),
        pg_catalog.set_config('pgdbscan.value', {arguments}, true) IS NULL;
    DO $body$ DECLARE pgdbscan_arguments jsonb := current_setting('pgdbscan.value'); pgdbscan_value jsonb;
    BEGIN {statements} PERFORM set_config('pgdbscan.value', coalesce(pgdbscan_value, 'null')::text, true); END $body$;
    SELECT current_setting('pgdbscan.value'), set_config('pgdbscan.value', '', true),
        set_config('check_function_bodies', current_setting('pgdbscan.check_bodies'), true),
        set_config('search_path', current_setting('pgdbscan.search_path'), true)
"""


class _Step(NamedTuple):
    parameters: list[tuple[str, str, str]]  # mode (empty for IN), name and type
    body: str


def call_step(connection: Connection, name: str, *arguments: str, conversion_step: str | None = None) -> Any:
    """Return the result of `pgdbscan.<name>(*arguments)` as a JSON value. Each argument is in text form.

    `conversion_step` names a second step, which converts the result.
    """
    statements = _build_statements(name, conversion_step)
    if connection.info.parameter_status("standard_conforming_strings") == "off":
        statements = convert_to_escape_strings(statements)
    quoted_arguments = sql.quote(serialize_json(arguments), connection)
    script = _SCRIPT.format(arguments=quoted_arguments, statements=statements)
    return json.loads(execute_script(connection, script)[0][0])


def serialize_json(value: object) -> str:
    """Return JSON text without Unicode escapes, which a SQL_ASCII database rejects."""
    return json.dumps(value, ensure_ascii=False)


def inline_steps(source: str) -> str:
    """Replace each call of a step in `source` with a block that holds its body, and remove the comments.

    Raises ValueError for a call or a RETURN that cannot be inlined.
    """
    pieces, position, tokens = [], 0, _TOKEN.finditer(source)
    for token in tokens:
        if token[0] == "RETURN":
            raise ValueError(f"a step must end with EXIT, not RETURN: {source[token.start() :][:80]}")
        if token["comment"] or token["call"]:
            pieces.append(source[position : token.start()])
            position = token.end()
        if token["call"]:
            arguments, position = _split_arguments(source, tokens, position)
            is_statement = (token["target"] or token["perform"]) and source[position] == ";"
            if not is_statement or token["name"] not in _load_steps():
                raise ValueError(f"cannot inline the call {source[token.start() : position + 1]}")
            pieces.append(_build_block(token["name"], arguments, token["target"]))
    return "".join(pieces) + source[position:]


def _split_arguments(source: str, tokens: Iterator[re.Match[str]], start: int) -> tuple[list[str], int]:
    """Consume `tokens` up to the end of a call. Return its inlined arguments and the offset after it."""
    arguments, depth = [], 0
    while True:
        token = next(tokens)
        if depth == 0 and token[0] in (",", ")"):
            arguments.append(inline_steps(source[start : token.start()]).strip())
            start = token.end()
            if token[0] == ")":
                return list(filter(None, arguments)), start
        depth += (token[0] in ("(", "[") or bool(token["call"])) - (token[0] in (")", "]"))


def _build_block(name: str, arguments: list[str], target: str | None) -> str:
    """Return the block for one call. Each declaration costs the server a parse, so needless ones are omitted."""
    parameters, body = _load_steps()[name]
    if sum(mode != "OUT" for mode, _, _ in parameters) != len(arguments):
        raise ValueError(f"pgdbscan.{name} does not take {len(arguments)} arguments")
    values, declarations, result_variable = iter(arguments), [], None
    declared_names: set[str] = set()
    for mode, variable, type_name in parameters:
        value = "" if mode == "OUT" else next(values)
        is_read_only = not mode and not re.search(rf"\b{variable} :=|\bINTO [\w, ]*\b{variable}\b", body)
        if value == variable and (is_read_only or (mode and target == variable)):
            continue  # The step can use the caller's variable.
        if shadowed_names := declared_names.intersection(re.findall(r"\w+", re.sub(_LITERAL, "", value))):
            raise ValueError(f"an argument of pgdbscan.{name} uses {shadowed_names}, which names a parameter")
        declarations.append(f"{variable} {type_name}{value and ' := ' + value};")
        declared_names.add(variable)
        if mode and target:
            result_variable, result_type = variable, type_name
    block = f"DECLARE {' '.join(declarations)} BEGIN {_inline_body(name)}"
    if result_variable is None:
        return f"{block} END"
    if target not in declared_names:
        return f"{block} {target} := {result_variable}; END"
    block += f" step_result := {result_variable}; END;"  # Within that block, a parameter shadows the target.
    return f"DECLARE step_result {result_type}; BEGIN {block} {target} := step_result; END"


@cache
def _inline_body(name: str) -> str:
    return inline_steps(_load_steps()[name].body)


@cache
def _build_statements(name: str, conversion_step: str | None) -> str:
    parameters = _load_steps()[name].parameters
    input_types = [type_name for mode, _, type_name in parameters if mode != "OUT"]
    arguments = ", ".join(f"(pgdbscan_arguments->>{index})::{type_name}" for index, type_name in enumerate(input_types))
    call = f"PERFORM pgdbscan.{name}({arguments});"
    for result_type in (type_name for mode, _, type_name in parameters if mode):
        conversion = f"pgdbscan.{conversion_step}" if conversion_step else "to_jsonb"
        call = f"""DECLARE pgdbscan_result {result_type}; BEGIN pgdbscan_result := pgdbscan.{name}({arguments});
            pgdbscan_value := {conversion}(pgdbscan_result); END;"""
    return inline_steps(call)


@cache
def _load_steps() -> dict[str, _Step]:
    return {
        name: _Step(_PARAMETER.findall(parameters), body)
        for script in read_function_scripts()
        for name, parameters, body in _DEFINITION.findall(script)
    }
