"""Datasets in other formats, each behind an extra of its own: `parquet` and `minari`."""
