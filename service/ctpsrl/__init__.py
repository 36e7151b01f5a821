"""Causal bounds from confounded logs, and CT-PSRL served over HTTP."""
