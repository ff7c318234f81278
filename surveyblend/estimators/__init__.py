"""The estimators: each checks its settings, compiles its formula, calls the core and wraps the result."""
