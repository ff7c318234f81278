"""Saved progress: a JSON line that describes the study, then one for each finished replication."""

import json
import math
import os
from pathlib import Path
from typing import Any

import pandas as pd

from surveyblend.core.errors import DataError
from surveyblend.studies.records import Replication, to_frame

FORMAT = "surveyblend study"
VERSION = 1


class Checkpoint:
    """A file that only ever grows, so that an interruption can damage its last line at most."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.study: dict[str, Any] = {}
        self.replications: list[Replication] = []
        self._intact_bytes = 0

    def load(self) -> None:
        """Read the study's description and its finished replications."""
        with self.path.open("rb") as file:
            first = file.readline()
            self.study = self._header(first)
            self._intact_bytes = len(first)
            for number, line in enumerate(file, start=2):
                if not line.endswith(b"\n"):
                    break  # cut short by the interruption; that replication runs again
                try:
                    self.replications.append(Replication(**json.loads(line)))
                except (ValueError, TypeError) as error:
                    raise DataError(
                        f"Line {number} of '{self.path}' is damaged. Delete that line and resume."
                    ) from error
                self._intact_bytes += len(line)

    def _header(self, line: bytes) -> dict[str, Any]:
        try:
            header = json.loads(line)
        except ValueError:
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT or not line.endswith(b"\n"):
            raise DataError(f"'{self.path}' is not a study's checkpoint. Choose another file name.")
        if header["version"] != VERSION:
            raise DataError(
                f"'{self.path}' has format version {header['version']}, and this release reads version "
                f"{VERSION}. Upgrade surveyblend."
            )
        return dict(header["study"])

    def check_settings(self, study: dict[str, Any]) -> None:
        """Refuse a study whose settings are not the saved ones."""
        for key, saved in self.study.items():
            if saved != study[key]:
                if isinstance(saved, list) and len(saved) == len(study[key]):
                    saved, now = next(
                        pair for pair in zip(saved, study[key], strict=True) if pair[0] != pair[1]
                    )
                else:
                    now = study[key]
                raise self._different(f"it was saved with {key} {saved}, and this call has {now}")

    def check_result(self, saved: Replication, fresh: Replication) -> None:
        """Refuse a study that does not give the saved numbers again."""
        if not _agree(saved.truth, fresh.truth) or set(saved.truth) != set(fresh.truth):
            raise self._different("the truth has changed")
        for name, fit in saved.fits.items():
            if not _agree(fit, fresh.fits[name]):
                raise self._different(
                    f"replication {saved.number} now gives {name!r} another result, so the data, "
                    "the report or the estimator has changed"
                )

    def _different(self, how: str) -> DataError:
        return DataError(
            f"'{self.path}' belongs to a different study: {how}. Choose another file name, or delete it."
        )

    def append(self, study: dict[str, Any], replication: Replication) -> None:
        """Save a finished replication. The first one also writes the description."""
        lines = [replication._asdict()]
        if not self._intact_bytes:
            lines.insert(0, {"format": FORMAT, "version": VERSION, "study": study})
        text = "".join(json.dumps(line) + "\n" for line in lines).encode()
        with self.path.open("ab") as file:
            file.truncate(self._intact_bytes)
            file.write(text)
        self._intact_bytes += len(text)


def _agree(saved: Any, fresh: Any) -> bool:
    """Whether all that was saved comes out again, up to rounding on another machine."""
    if isinstance(saved, dict):
        return isinstance(fresh, dict) and all(_agree(value, fresh.get(key)) for key, value in saved.items())
    if isinstance(saved, str):  # a failure, whose wording may change
        return isinstance(fresh, str)
    if not isinstance(fresh, float):
        return False
    return math.isclose(saved, fresh, rel_tol=1e-6, abs_tol=1e-12) or (
        math.isnan(saved) and math.isnan(fresh)
    )


def read_checkpoint(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read the finished replications of a study, which may still be running.

    Parameters
    ----------
    path : path-like
        The file that was given as ``checkpoint``.

    Returns
    -------
    pandas.DataFrame
        Records as `replicate` returns them. `summarize` scores them.
    """
    checkpoint = Checkpoint(path)
    checkpoint.load()
    unique = {one[:2]: one for one in checkpoint.replications}
    return to_frame(checkpoint.study["scenarios"], unique.values())
