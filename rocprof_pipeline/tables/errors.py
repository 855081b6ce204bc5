"""The errors and the warning that users see."""

import difflib
from collections.abc import Iterable
from typing import Any

from rocprof_pipeline.tables.status import Status


class ProfilerError(Exception):
    """The base of every error of this package. `status` is rocprofiler-sdk's code for the cause.

    >>> import rocprof_pipeline as rp
    >>> try:
    ...     rp.scan("no-such-folder")
    ... except rp.ProfilerError as error:
    ...     print(error.status.name)
    ROCPROFILER_STATUS_ERROR_INVALID_ARGUMENT
    """

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries in a batch, and subclasses take other arguments.
        return Exception.__new__, (type(self), *self.args), {**self.__dict__, "args": self.args}


class SourceError(ProfilerError):
    """A file that cannot be used, with the cause."""

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(f"{source}: {cause}")
        self.source = str(source)
        self.cause = cause


class Unavailable(ProfilerError):
    """A file that cannot be had as it was listed: it is out of reach, or it has changed.

    That says nothing of its content, so it is no `SourceError` and does not become a diagnostic.
    `denied` is for a store that answers, and will not give this file: a scan goes on without it.
    """

    def __init__(self, source: object, cause: str, denied: bool = False) -> None:
        super().__init__(f"{source}: {cause}", Status.NOT_AVAILABLE)
        self.source, self.cause, self.denied = str(source), cause, denied


class ProfilerWarning(UserWarning):
    """A problem of a source or a result. The same text is a row of `Profile.diagnostics`.

    >>> import warnings, rocprof_pipeline as rp
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", rp.ProfilerWarning)
    """


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a failed look-up, or nothing if no name is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower()[:200], by_lower_case, n=3)
    return f" Did you mean {', '.join(by_lower_case[match] for match in close)}?" if close else ""
