"""Finding the outputs of a training graph, where they feed the loss and so are not the graph's last nodes.

`data_flow`, `loss` and `structure` work out, in that order, which nodes make up the model. `candidates` picks those
that could be outputs, `order` puts them in order, and `certainty` decides whether the best can be used without asking.
`graphs/outputs.py` runs these steps.
"""
