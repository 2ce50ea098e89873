"""Results as terminal tables."""

from typing import Any

import click

from augenc.cli.terminal import cell_text, print_table

SHOWN_CLASSES = 12


def show_inspection(found: dict[str, Any]) -> None:
    classes = found["classes"]
    named = cell_text(classes[:SHOWN_CLASSES]) + (", ..." if len(classes) > SHOWN_CLASSES else "")
    facts = {
        "splits": ", ".join(f"{name} {count}" for name, count in found["splits"].items()),
        "classes": f"{len(classes)}: {named}" if classes else "none",
    }
    if "input" in found:
        facts |= {
            "input": f"{found['modality']} {found['input']}",
            "applied": found["augmentations"],
            "tokens": found["tokens"],
            "encoder": f"{found['parameters']:,} parameters, {found['features']} features",
            "padded": found["padded"],
            "skipped": str(len(found["skipped"])),
        }
    print_table(["", ""], facts.items())
    for rows in (found.get("skipped"), found.get("items")):
        if rows:
            print_table(list(rows[0]), (list(row.values()) for row in rows))


def show_scores(results: dict[str, dict[str, Any]]) -> None:
    from augenc.evaluation.results import measures

    first = next(iter(results.values()))
    titles = {"random_init": "random weights", "against": "other run", "difference": "difference"}
    companions = [key for key in titles if key in first]
    rows = []
    for name, result in results.items():
        others = [dict(measures(result[key])) for key in companions]
        for number, (measure, value) in enumerate(measures(result)):
            rows.append(("" if number else name, measure, value, *(other.get(measure) for other in others)))
    left_out = f" ({first['skipped']} unreadable files left out)" if first["skipped"] else ""
    columns = ["protocol", "measure", "trained", *(titles[key] for key in companions)]
    print_table(columns, rows, f"On the {first['split']} split{left_out}")
    for result in results.values():
        if "figure" in result:
            click.echo(f"Wrote {result['figure']}")


def show_experiment(report: dict[str, Any]) -> None:
    from augenc.report.tables import SUMMARIES

    tables, verdict = SUMMARIES[report["kind"]]
    for table in tables(report):
        print_table(table.columns, table.rows, table.title)
    click.echo("\n".join(verdict(report)))
