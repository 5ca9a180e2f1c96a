"""A site's only command: join, or answer the pending requests."""

from collections.abc import Callable, Iterable
from typing import Any

from desparse.exceptions import InputError, ParameterError
from desparse.study.directory import StrPath, StudyDirectory
from desparse.study.disclosure import DisclosurePolicy
from desparse.study.polling import FilePoller
from desparse.study.site_client import SiteClient
from desparse.study.site_data import open_table
from desparse.study.site_state import SiteStateStore
from desparse.study.study_status import Status, read_status
from desparse.utils.threads import limit_threads


def respond(
    directory: StrPath,
    site: str,
    data: Any,
    *,
    allow: str | Iterable[str] = (),
    min_rows: int | None = None,
    min_differing: int | None = None,
    audit: bool | None = None,
    hold: bool = False,
    rejoin: bool = False,
    wait: bool | float = False,
    on_wait: Callable[[Status], object] = lambda status: None,
    home: StrPath | None = None,
    n_jobs: int | None = None,
    memory: float | None = None,
    **read_options: Any,
) -> Status:
    """Join a study or answer its latest request, and return the status. The policy persists for the study.

    Args:
        directory: The study directory.
        site: This site's name in the study.
        data: A file, a directory of Parquet files or a frame; or a list of those that share an `identifier`.
        allow: Consents: "unmasked", "two-sites", "few-rows" or "many-levels".
        min_rows: The minimum row count with which the site participates. Initially 10.
        min_differing: The lowest threshold for rare columns that the site accepts. Initially 5.
        audit: Replay the fit over all sites' answers, and reject any request that it does not generate.
        hold: Write the message only to `home`, for a reviewer to inspect.
        rejoin: Replace the site's join, after correcting its table. Only before the first request.
        wait, on_wait: As in `advance`.
        home: The directory for the site's keys and answers. None is `~/.desparse`.
        n_jobs, memory: As in the estimators.
        read_options: `identifier`, `samples_as_columns`, `sheet`, `separator`, `decimal` and `encoding`.

    >>> import tempfile, pandas as pd, desparse as ds
    >>> table = pd.DataFrame({"dose": range(12), "y": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]})
    >>> with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as home:
    ...     _ = ds.study.create(directory, ds.DebiasedLasso(), ["a", "b", "c"], responses="y")
    ...     status = respond(directory, "b", table, home=home)
    >>> [path.name for path in status.written], status.waiting_for
    (['join-site2.npz'], ('a', 'c'))
    """
    study = StudyDirectory(directory)
    study.config.get_site_number(site)  # rejects an unknown site
    if hold and wait:
        raise ParameterError("`hold` stops before anything is sent, so it conflicts with `wait`. Omit one.")
    if study.has_message("result"):
        return read_status(study)
    study.config.check_compatibility()
    state = SiteStateStore(study, site, home)
    policy = DisclosurePolicy.model_validate_json(state.read_file("rules.json") or "{}")
    policy = policy.merge_options(allow, min_rows=min_rows, min_differing=min_differing, audit=audit)
    state.write_file("rules.json", policy.model_dump_json().encode())

    result_path = study.get_path("result")
    with limit_threads(n_jobs):
        table = open_table(study.config, site, data, read_options, memory)
        client = SiteClient(study, state, policy, table, hold)
        poller = FilePoller(wait, lambda: on_wait(client.read_status()))
        client.join_study(rejoin)
        client.resend_answers()
        while poller.wait_for_files([study.get_path("request", client.answer_count + 1), result_path], any):
            if result_path.exists() or client.held_path:
                break
            client.answer_next_request()
    if study.find_last_round() > client.answer_count and not (result_path.exists() or client.held_path):
        path = study.get_path("request", client.answer_count + 1)
        if not path.exists():  # it may have arrived since the last poll
            raise InputError(f"Site {site!r} must next answer {str(path)!r}, which is missing. Request it.")
    return client.read_status()
