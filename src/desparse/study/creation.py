"""Creating `study.json` from an estimator and the names of sites and columns."""

import json
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex
from typing import Any

from desparse import __version__
from desparse.data.selection import check_choice
from desparse.exceptions import InputError, ParameterError, format_names
from desparse.io.column_names import find_duplicates
from desparse.study.config import FORMAT, PROTOCOL, StudyConfig
from desparse.study.directory import CONFIG_FILE, StrPath, StudyDirectory
from desparse.study.disclosure import MIN_DIFFERING
from desparse.study.fixed_point import MAX_TERM_COUNT
from desparse.study.study_status import Status, read_status
from desparse.utils.atomic_writes import write_atomically
lazy from desparse.estimators import DistributedEstimator
lazy from desparse.estimators.settings import encode_parameter

_LOCAL_OPTIONS = ("n_jobs", "memory")


def create(
    directory: StrPath,
    estimator: DistributedEstimator,
    sites: Sequence[str],
    responses: Any,
    covariates: Any = None,
    *,
    clusters: str | None = None,
    columns: str = "same",
    masked: bool = True,
    min_differing: int = MIN_DIFFERING,
    **options: Any,
) -> Status:
    """Create a study, and return its status. The call is idempotent.

    Args:
        directory: The study directory, which is created if necessary.
        estimator: An unfitted estimator, whose parameters are the study's settings.
        sites: The site names. Results list the columns in the order of the first site.
        responses, covariates, clusters, options: As in `fit_sites`.
        columns: "same" raises if a site lacks a column, and "common" keeps the columns that all sites have.
        masked: False discloses each site's sums, and requires every site's consent.
        min_differing: Columns in which fewer rows, over all sites, differ from the rest are suppressed.

    >>> import tempfile, desparse as ds
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     status = create(directory, ds.ConditionalGraph(), ["north", "south", "west"], responses="gene_*")
    >>> status.expected, status.waiting_for
    ((4, 4), ('north', 'south', 'west'))
    """
    estimator.check_parameters()
    roles = {"responses": responses, "covariates": covariates, "cluster": clusters}
    selection = estimator.build_selection(**roles, **options)
    if selection.site is not None:
        raise ParameterError("Each site of a study has a separate table, so no site column. Omit `site`.")
    if selection.groups is not None:
        raise ParameterError(
            "A study cannot take `groups`, since its disclosure checks do not cover totals over a subset of "
            "the rows. If each group has more rows than columns, run a study for each, and compare their "
            "results with desparse.difference."
        )
    if not selection.responses:
        raise ParameterError("`responses` must name at least one column.")
    check_choice("columns", columns, ("same", "common"))
    if not isinstance(min_differing, int) or min_differing < 0:
        raise ParameterError(f"`min_differing` must be an integer >= 0, not {min_differing!r}.")
    parameters = {name: value for name, value in estimator.get_params().items() if name not in _LOCAL_OPTIONS}
    requested = {
        "sites": _validate_site_names(sites),
        "model": estimator.model_name,
        "settings": {name: encode_parameter(value) for name, value in parameters.items()},
        "selection": selection.to_dict(),
        "columns": columns,
        "masked": bool(masked),
        "min_differing": min_differing,
    }
    setup_count = 1 + bool(min_differing)  # joining and screening precede the rounds of the fit
    exchanges = [count + setup_count for count in estimator.get_expected_rounds(clusters is not None)]
    header = {"format": FORMAT, "protocol": PROTOCOL, "written_by": __version__, "id": token_hex(16)}
    config = StudyConfig.model_validate_json(json.dumps(header | requested | {"exchanges": exchanges}))

    path = Path(directory) / CONFIG_FILE
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, config.to_bytes())
    study = StudyDirectory(directory)
    stored, expected = study.config.model_dump(), config.model_dump()
    if mismatches := [key for key in requested if stored[key] != expected[key]]:
        raise InputError(
            f"{str(directory)!r} contains a study that differs in its {format_names(mismatches)}. "
            "Choose a new directory."
        )
    if study.config.study_id == config.study_id:
        study.written_paths.append(path)
    return read_status(study)


def _validate_site_names(sites: Sequence[str]) -> list[str]:
    names = [sites] if isinstance(sites, str) else [str(site) for site in sites]
    if not 2 <= len(names) <= MAX_TERM_COUNT:
        raise ParameterError(f"`sites` must list from 2 to {MAX_TERM_COUNT} names, not {len(names)}.")
    if invalid := [name for name in names if not name.isprintable() or name != name.strip() or not name]:
        raise ParameterError(
            f"{format_names(invalid)} cannot name a site. "
            "Each name in `sites` must be non-empty and printable, with no leading or trailing space."
        )
    if duplicates := find_duplicates(names):
        raise ParameterError(f"`sites` lists {format_names(duplicates)} more than once. Use unique names.")
    return names
