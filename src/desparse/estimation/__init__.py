"""The coordinator's stages: aggregates in, estimates and variances out."""
