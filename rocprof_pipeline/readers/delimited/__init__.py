"""The one way that CSV is read: as a profiler wrote it, or as a spreadsheet saved it.

`find_table` locates the header, and `CsvTable.batches` streams typed columns. A window of regular
records goes straight to polars (`regular`), which in a large file is spared what kernels take out.
Any other is read with care (`careful`): split into `cells`, whose `numbers` are then worked out.
"""

from rocprof_pipeline.readers.delimited.header import MATRIX, Columns, key
from rocprof_pipeline.readers.delimited.table import CsvTable, find_table

__all__ = ["MATRIX", "Columns", "CsvTable", "find_table", "key"]
