"""The built-in `(spec_fn, obs_fn, act_fn)` triples, one file for each family."""
