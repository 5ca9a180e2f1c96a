"""Queries, their aggregates, the combinators of rounds, and serialization."""

from desparse.protocol.query import Aggregate, BlockQuery, Query, Scope, SiteQuery, evaluate_queries

__all__ = ["Aggregate", "BlockQuery", "Query", "Scope", "SiteQuery", "evaluate_queries"]
