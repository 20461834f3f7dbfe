"""Comparing the files that are there with the catalogue, to find what is left to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.decision import Decision, Filed, Findings, decide
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import Table
from wsidask.ingest.examiner import Decoding, Examiner
from wsidask.ingest.jobs import Job
from wsidask.ingest.read import Reading, Resolution
from wsidask.ingest.recognition import examine
from wsidask.slides import SlideFile
from wsidask.storage import StorageOptions
from wsidask.version import __version__


@dataclass(frozen=True, repr=False)
class Intake:
    """What a run was asked to take in."""

    sources: Sequence[str]
    """As public URLs."""
    files: Sequence[SlideFile]
    options: StorageOptions | None
    table: Table | None
    mpp: float | None = None
    restore: bool = False
    reading: Callable[[SlideFile, Resolution, StorageOptions | None], Reading] = Reading

    def read(self, file: SlideFile, resolution: Resolution, scene: int = 0) -> Reading:
        return replace(self.reading(file, resolution, self.options), scene=scene)


class Plan(NamedTuple):
    findings: Findings
    decision: Decision
    """What the findings mean for the catalogue that was planned against."""


def plan(catalogue: Catalogue, intake: Intake, decoding: Decoding | None = None) -> Plan:
    """Read what it takes to recognise the files, and have the catalogue decide. Nothing is written."""
    examiner = Examiner(catalogue.removals, intake.options, decoding)
    listed, gone, passed_over = examine(catalogue, intake.files, intake.sources, examiner, bool(intake.table))
    findings = Findings(
        files=list(listed.values()),
        gone=gone,
        passed_over=passed_over,
        table=intake.table,
        restore=intake.restore,
    )
    decision = decide(catalogue, findings)
    # New files of removed patients are never indexed, but must be known again wherever they go.
    barred = {entry.url for entry in decision.whereabouts.barred}
    if fingerprints := examiner.fingerprinted([file for file in intake.files if file.url in barred]):
        findings = replace(findings, files=list((listed | fingerprints).values()))
        decision = decide(catalogue, findings)
    return Plan(findings, decision)


def jobs_of(decision: Decision, intake: Intake, *, everything: bool = False) -> list[Job]:
    """A job for each file that must be read: with `everything`, as in a store with no fit, for all."""
    files, jobs = {file.url: file for file in intake.files}, []
    for filed in decision.files():
        first = filed.slides[0]
        resolution = Resolution.of(first.metadata, intake.mpp or (None if first.stated_mpp else _mpp(first)))
        current = set() if everything or filed.changed else _current_scenes(filed, resolution)
        if len(current) < len(filed.slides) or filed.incomplete:
            reading, skip = intake.read(files[filed.url], resolution), filed.removed_scenes | current
            jobs.append(Job(first, reading, skip) if skip else Job(first, reading))
    return jobs


def _current_scenes(filed: Filed, resolution: Resolution) -> set[int]:
    return {entry.scene for entry in filed.slides if not _due(entry, resolution)}


def _due(entry: Entry, resolution: Resolution) -> bool:
    if entry.state == "failed" and entry.settled_by != __version__:
        return True
    return bool(entry.width_px) and resolution.given(entry.stated_mpp) != _mpp(entry)


def _mpp(entry: Entry) -> float | None:
    return None if entry.in_microns else entry.mpp
