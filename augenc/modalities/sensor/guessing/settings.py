"""What a survey found, as keys of `[data]` with a comment each."""

from typing import Any

from augenc.data.tables import COLUMNAR_SUFFIXES
from augenc.modalities.sensor.guessing.sample import unknown_unit
from augenc.modalities.sensor.guessing.survey import Survey

# Key: the value that goes without saying, and the comment.
OF_THE_TEXT = {
    "separator": (",", "between cells"),
    "decimal": (".", "the decimal mark"),
    "comment": ("", "the rest of a line after this is not read"),
    "header_line": (1, "the line that names the columns; with 0, they are called 1, 2, ..."),
}


def settings_of(survey: Survey) -> dict[str, tuple[Any, str]]:
    """Where the files differ, the key is left out, so that each is looked at when it is read."""
    options, layouts = survey.options, [sample.layout for sample in survey.samples]
    found: dict[str, tuple[Any, str]] = {}

    def agreed(key: str, comment: str, values: list[Any], usual: Any = "") -> None:
        if len(set(values)) == 1 and values[0] not in (usual, ""):
            found[key] = values[0], comment

    for sample in survey.samples:
        if sample.ticks is not None and not sample.unit.reason and sample.rate_in("s"):
            raise unknown_unit(sample)
    texts = [layout for layout in layouts if layout.path.suffix.lower() not in COLUMNAR_SUFFIXES]
    for key, (usual, comment) in OF_THE_TEXT.items():
        agreed(key, comment, [getattr(layout, key) for layout in texts], usual)
    firsts = [layout.data_line if layout.data_line > layout.header_line + 1 else "" for layout in texts]
    agreed("data_line", "the first line of readings", firsts)
    agreed("time_column", "the clock", [layout.time_column for layout in layouts])
    agreed("time_format", "how its dates are written", [layout.time_format for layout in layouts])
    units = [layout.time_unit if layout.time_column and not layout.time_format else "" for layout in layouts]
    agreed("time_unit", survey.samples[0].unit.reason, units)
    in_one_split = "; ".join(filter(None, ["each stays in one split", survey.subject_reason]))
    for role, comment in (("label", "the classes"), ("subject", in_one_split)):
        if (name := getattr(options, f"{role}_column")) or len(layouts) == len(survey.files):
            agreed(f"{role}_column", comment, [name or layout.roles.get(role, "") for layout in layouts])
    agreed("label_from_path", "the folders are the classes", [options.label_from_path or ""])
    agreed("subject_from_path", in_one_split, [options.subject_from_path or ""])
    agreed("sensor_column", "each sensor gets its own channels", [options.sensor_column or ""])
    if options.subject_column == "":
        found["subject_column"] = "", "none, so the split is by file; see subject_from_path"
    agreed("sensor_from_path", "files that differ only in this are one recording", [options.sensor_from_path or ""])
    left_out = ", ".join(f"{name} ({reason})" for name, reason in survey.left_out.items())
    found["channels"] = survey.channels, f"left out: {left_out}" if left_out else "the columns with readings, in order"
    return found
