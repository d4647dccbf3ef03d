"""One kernel for every rank and axis: the host folds a shape into the dims of a few programs."""
