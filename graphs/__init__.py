"""Scene graphs, dependency trees, hypergraphs and word vectors."""
