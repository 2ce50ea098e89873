"""A logger that keeps the metrics in RUN/csv/metrics.csv."""

import csv

import augenc


class CsvLogger(augenc.Logger):
    """One row per step and metric."""

    name = "csv"

    class Options(augenc.Options):
        delimiter: str = ","

    def log(self, step, scalars):
        with open(self.folder / "metrics.csv", "a", newline="") as file:
            csv.writer(file, delimiter=self.options.delimiter).writerows((step, *pair) for pair in scalars.items())
