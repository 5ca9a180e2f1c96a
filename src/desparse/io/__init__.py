"""Files, data frames and arrays to row batches."""
