import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import make_study

import desparse as ds
from desparse.report.network import serialize_graph


@pytest.mark.parametrize(("level", "adjust"), [(0.95, "holm"), (0.5, "none")])
def test_nodes_and_edges(level, adjust):
    data = make_study(responses=6)
    data.Y["y1"] *= -1
    data.Y["alone"] = 1.0
    fit = data.fit(ds.ConditionalGraph)
    graph = fit.to_networkx(level, adjust)
    table = fit.partial_correlation_inference_.table(level, adjust, only_significant=True)
    assert list(graph) == list(data.Y) and graph.degree["alone"] == 0
    assert graph.number_of_edges() == len(table) >= 5
    for row in table.itertuples():
        edge = graph.edges[row.node_a, row.node_b]
        assert edge["partial_correlation"] == row.estimate
        assert edge["weight"] == abs(row.estimate)
        assert edge["precision"] * row.estimate < 0
        assert all(
            edge[name] == getattr(row, name) for name in ("ci_low", "ci_high", "p_value", "p_adjusted")
        )


def test_graphml_round_trip(markup_fit, tmp_path):
    markup_fit.to_graphml(tmp_path / "network.graphml")
    read, graph = nx.read_graphml(tmp_path / "network.graphml"), markup_fit.to_networkx()
    assert dict(read.nodes(data="name")) == {name: name for name in graph}
    assert graph.number_of_edges() >= 2
    assert nx.to_dict_of_dicts(read) == nx.to_dict_of_dicts(graph)


def test_graphml_control_characters(tmp_path):
    Y = pd.DataFrame(
        np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=1), columns=["a\x01", "nan", "基因"]
    )
    ds.ConditionalGraph().fit(None, Y).to_graphml(tmp_path / "network.graphml")
    assert list(nx.read_graphml(tmp_path / "network.graphml").edges) == [(r"a\x01", "nan"), ("nan", "基因")]


def test_graphml_nan():
    graph = nx.Graph([("nan", '<data key="weight">nan</data>', {"weight": np.nan})])
    content = serialize_graph(graph)
    assert b'<data key="weight">NaN</data>' in content
    parsed = nx.parse_graphml(content)
    assert dict(parsed.nodes(data="name")) == {name: name for name in graph}
    assert np.isnan(parsed.size("weight"))


def test_regression_has_no_network():
    with pytest.raises(ds.InputError, match="ConditionalGraph"):
        make_study().fit(ds.DebiasedLasso).to_networkx()
