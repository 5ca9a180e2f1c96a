"""Everything that a site can be asked: rows in, additive arrays out."""
