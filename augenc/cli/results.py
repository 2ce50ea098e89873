"""Results as terminal tables."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from augenc.cli.terminal import cell_text, print_table

SHOWN_CLASSES = 12
SHOWN_REASONS = 6


def show_inspection(found: dict[str, Any]) -> None:
    classes = found["classes"]
    named = cell_text(classes[:SHOWN_CLASSES]) + (", ..." if len(classes) > SHOWN_CLASSES else "")
    facts = {
        "splits": ", ".join(f"{name} {count}" for name, count in found["splits"].items()),
        "classes": f"{len(classes)}: {named}" if classes else "none",
    }
    if "input" in found:
        facts |= {
            "input": f"{found['modality']} {found['input']} {cell_text(found.get('channels'))}",
            "applied": found["augmentations"],
            "tokens": found["tokens"],
            "encoder": f"{found['parameters']:,} parameters, {found['features']} features",
            "padded": found["padded"],
            "skipped": str(len(found["skipped"])),
        }
    print_table(["", ""], facts.items())
    if accounts := found.get("accounts"):
        print_table(["", "read", "used", "left out"], (_account_row(*entry) for entry in accounts.items()))
    for rows in (found.get("skipped"), found.get("items")):
        if rows:
            print_table(list(rows[0]), (list(row.values()) for row in rows))


def _account_row(unit: str, account: dict[str, Any]) -> list[str]:
    reasons = sorted(account["left_out"].items(), key=lambda entry: -entry[1])
    shown = "; ".join(f"{amount:,} ({reason})" for reason, amount in reasons[:SHOWN_REASONS])
    return [
        unit,
        f"{account['read']:,}",
        f"{account['used']:,}",
        shown + "; ..." * (len(reasons) > SHOWN_REASONS) or "0",
    ]


def show_scores(results: dict[str, dict[str, Any]], run: Path) -> None:
    from augenc.cli.scores import print_scores  # slow to import

    print_scores(results, run)


def show_timing(report: dict[str, Any]) -> None:
    step = report["step_seconds"]
    phases = {"waiting for data" if phase == "data" else phase: s for phase, s in report["seconds"].items()}
    rows = [(phase, f"{1000 * seconds:,.1f}", f"{seconds / step:.0%}") for phase, seconds in phases.items()]
    print_table(["phase", "ms per step", "share"], rows, f"{report['device']}, {report['precision']}")
    duration = timedelta(seconds=round(report["run_seconds"]))
    click.echo(f"{report['samples_per_second']:,.1f} samples/s: the whole run would take {duration}.")
    if "decode_seconds" in report:
        click.echo(
            f"Decoding a batch takes one thread {1000 * report['decode_seconds']:,.0f} ms; "
            f"the cache spares that for {report['cached']:.0%} of the files."
        )
    click.echo("\n".join(report["advice"]))


def show_experiment(report: dict[str, Any]) -> None:
    from augenc.report.tables import SUMMARIES

    tables, verdict = SUMMARIES[report["kind"]]
    for table in tables(report):
        print_table(table.columns, table.rows, table.title)
    click.echo("\n".join(verdict(report)))
