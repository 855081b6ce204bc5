"""Time, FLOPs and bytes by operator."""

from rocprof_pipeline.analysis.operators.statistics import SUMMARY as SUMMARY
