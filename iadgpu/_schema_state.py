"""The `Schema` of a table as saved state."""

from iadgpu._core.state import State, StateReader
from iadgpu._table import Schema


def export_schema(schema: Schema) -> State:
    """Return the saved state of `schema`."""
    return {
        "column_names": schema.names,
        "categories": schema.categories,
        "ordinal_columns": list(schema.ordinal_columns),
    }


def import_schema(state: StateReader) -> Schema:
    """Validate the result of `export_schema`, and rebuild the schema."""
    names, categories = state.read("column_names", "list"), state.read("categories", "list")
    state.require(
        len(names) == len(categories) == state.sizes["d"]
        and all(isinstance(levels, list | None) for levels in categories),
        "each feature needs a name, and a list of categories or None",
    )
    return Schema(names, categories, tuple(state.read("ordinal_columns", "list")))
