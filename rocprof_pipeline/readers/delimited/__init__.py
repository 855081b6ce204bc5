"""The one way that CSV is read: as a profiler wrote it, or as a spreadsheet saved it.

`find_table` locates the header, and `CsvTable.batches` streams typed columns. A window of regular
records goes straight to polars (`regular`), less its repetition if the file is large (`folded`).
Any other is read with care (`careful`): split into `cells`, whose `numbers` are then worked out.
"""

from rocprof_pipeline.readers.delimited.header import Columns, key
from rocprof_pipeline.readers.delimited.table import CsvTable, find_table

__all__ = ["Columns", "CsvTable", "find_table", "key"]
