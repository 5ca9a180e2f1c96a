"""Which genes act together, once the loci that drive them are allowed for? Four cohorts, generated data.

python examples/genetic_network.py [docs/figures/network.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import desparse as ds

COHORTS = {"north": 350, "south": 250, "east": 120, "west": 80}
GENES, LOCI, PATHWAY = 24, 1000, 8


def simulate_cohorts(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Genotypes, expression and the true links. The three pathways share loci, and no link."""
    precision = np.eye(GENES)
    for gene in range(GENES):
        if index := gene % PATHWAY:
            partner = gene - rng.integers(1, min(index, 3) + 1)
            precision[gene, partner] = precision[partner, gene] = rng.choice([-0.4, -0.3, 0.3])
    effects = np.zeros((GENES, LOCI))
    for locus in rng.choice(LOCI, 6, replace=False):
        effects[rng.choice(GENES, 4, replace=False), locus] = 1.3

    genotypes = rng.binomial(2, 0.3, size=(sum(COHORTS.values()), LOCI))
    noise = rng.multivariate_normal(
        np.zeros(GENES), np.linalg.inv(precision), len(genotypes), method="cholesky"
    )
    genes = [f"{'ABC'[gene // PATHWAY]}{gene % PATHWAY + 1}" for gene in range(GENES)]
    expression = pd.DataFrame(genotypes @ effects.T + noise, columns=genes)
    return pd.DataFrame(genotypes).add_prefix("locus"), expression, precision != 0


def main(figure_path: str | None = None) -> None:
    loci, genes, linked = simulate_cohorts(np.random.default_rng(0))
    sites = np.repeat(list(COHORTS), list(COHORTS.values()))
    fits = {
        "Expression alone": ds.ConditionalGraph().fit(None, genes, sites=sites),
        f"Allowing for {LOCI:,} loci": (model := ds.ConditionalGraph().fit(loci, genes, sites=sites)),
    }
    print(model.summary(), end="\n\n")

    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for ax, (title, fit) in zip(axes, fits.items()):
        significant = np.triu(fit.precision_inference_.significant())
        caption = f"{title}: {(significant & linked).sum()} true links, {(significant & ~linked).sum()} false"
        print(caption)
        ds.report.plot_network(fit.precision_inference_, ax=ax).set_title(caption, pad=20)
    if figure_path:
        figure.savefig(figure_path, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:])
