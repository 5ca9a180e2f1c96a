"""The file suffixes that select a reader. A file with any other suffix is read as text."""

COMPRESSED = {".gz": "gzip", ".bgz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
TEXT = (".csv", ".tsv", ".tab", ".txt")
PARQUET = (".parquet", ".pq", ".parq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNSUPPORTED = (
    *(".zip", ".xz", ".7z", ".tar", ".tgz", ".json", ".jsonl", ".feather", ".arrow", ".npy", ".npz", ".pkl"),
    *(".rds", ".rda", ".rdata", ".dta", ".sav", ".sas7bdat", ".mat", ".h5", ".h5ad"),
)
