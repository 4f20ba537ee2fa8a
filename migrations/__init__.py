"""Numbered, forward-only changes to the schema. This file lets them ship in the wheel."""
