"""Time, FLOPs and bytes by operator."""

from rocprof_pipeline.analysis.operators.changes import COMPARISON as COMPARISON
from rocprof_pipeline.analysis.operators.showing import SUMMARY as SUMMARY
