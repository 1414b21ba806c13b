"""What a user may say about a log. Whatever is left out is worked out from the file."""

from dataclasses import dataclass

# What `record` calls the columns of a sample's `weight` and `learn`. A plant's "weight" is a mass.
WEIGHT, LEARN = "sample_weight", "sample_learn"
SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


@dataclass(frozen=True)
class ReadOptions:
    """Named after the flags of `replay` and `feed`. Columns are comma-separated names or positions."""

    t: str | None = None
    u: str | None = None
    y: str | None = None
    time_unit: str | None = None
    sample_time: float | None = None
    date_order: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | None = None
