"""The significant edges as a NetworkX graph, and as GraphML."""

import re
from io import BytesIO

import numpy as np
lazy import networkx as nx

from desparse.exceptions import InputError
from desparse.report.formatting import escape_control_characters
from desparse.report.ranking import Ranking
from desparse.results import FitResult
from desparse.results.network import convert_to_reported_scale


def build_graph(result: FitResult, level: float, adjust: str) -> nx.Graph:
    """Every node, and the edges that are significant at 1 - `level`."""
    if result.edges is None:
        raise InputError("This fit has no network. Use ConditionalGraph (desparse graph) to get one.")
    ranking = Ranking(convert_to_reported_scale(result.edges), level, adjust)
    entries, statistics = ranking.significant_entries, ranking.statistics
    attributes = {
        "weight": np.abs(statistics["estimate"]),  # graph algorithms expect positive weights
        "partial_correlation": statistics["estimate"],
        **{name: statistics[name] for name in ("ci_low", "ci_high", "p_value", "p_adjusted")},
        "precision": result.edges.estimate.ravel(),
    }
    graph = nx.empty_graph(result.layout.responses)
    columns = (values[entries].tolist() for values in attributes.values())
    for source, target, *values in zip(*ranking.get_names(entries), *columns):
        graph.add_edge(source, target, **dict(zip(attributes, values)))
    return graph


def serialize_graph(graph: nx.Graph) -> bytes:
    """GraphML for Cytoscape or Gephi."""
    graph = nx.relabel_nodes(graph, escape_control_characters)
    nx.set_node_attributes(graph, {node: node for node in graph}, "name")
    nx.write_graphml(graph, stream := BytesIO(), named_key_ids=True)
    # NetworkX writes Python's "nan", but XML Schema and Java readers require "NaN". A name stays as it is.
    return re.sub(rb'(<data key="(?!name")\w+">)nan<', rb"\1NaN<", stream.getvalue())
