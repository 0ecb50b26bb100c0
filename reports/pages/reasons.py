"""Why a panel is missing, where several pages give the same reason."""

NO_GEOMETRY = (
    "These results were imported, or stored by an earlier release. Measure them again, with `--force`."
)
NO_ROPE = "There is no rotation to compare with: no RoPE was found, or its control was not computed."


def not_run(analyzer: str) -> str:
    return f"The `{analyzer}` analyzer was not run here. Ingest again with `--analyzer {analyzer}`."
