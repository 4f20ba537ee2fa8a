"""The typed plan and the step inliner reject what they cannot represent."""

import pytest

from pgdbscan.postgres import steps
from pgdbscan.postgres.plan import OutputPlan, parse_plan_value

OUTPUT = {
    "table": "t",
    "column": None,
    "stage_table": "s",
    "stage_columns_sql": "id",
    "id_changes_table": None,
    "has_metadata": False,
    "keeps_ids_by_location": False,
}


def test_a_plan_section_is_parsed():
    assert parse_plan_value(OutputPlan | None, OUTPUT) == OutputPlan("t", None, "s", "id", None, False, False)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (OUTPUT | {"tabel": "t"}, "tabel"),
        ({name: value for name, value in OUTPUT.items() if name != "column"}, "column"),
        (OUTPUT | {"table": None}, "expected str"),
    ],
)
def test_an_unknown_missing_or_null_key_is_rejected(section, message):
    with pytest.raises(TypeError, match=message):
        parse_plan_value(OutputPlan, section)


@pytest.mark.parametrize(
    "source",
    [
        "IF pgdbscan._plan_run(plan) IS NULL THEN END IF;",
        "plan := pgdbscan._plan_run(plan) || '{}';",
        "plan := pgdbscan._missing_step(plan);",
        "plan := pgdbscan._plan_run(plan, 1);",
        "RETURN plan;",
    ],
)
def test_a_call_that_cannot_be_inlined_is_rejected(source):
    with pytest.raises(ValueError, match=r"pgdbscan|RETURN"):
        steps.inline_steps(source)


def test_literals_and_comments_are_not_taken_for_calls():
    source = "PERFORM 'pgdbscan._plan_run(plan);', $sql$ RETURN $sql$; "
    assert steps.inline_steps(source + "-- pgdbscan._plan_run(") == source
