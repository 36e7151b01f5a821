"""From counts to causal bounds and value intervals. Pure: arrays in, arrays out."""
