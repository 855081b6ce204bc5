"""rocprofv3's CSV files, and those that `rocpd convert` makes: a file for each kind of record."""

from rocprof_pipeline.readers.formats.rocprofv3_csv.folder import NAME, processes, recognise
from rocprof_pipeline.readers.records import Format

FORMAT = Format(NAME, recognise, processes, precedence=20)
