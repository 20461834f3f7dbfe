"""From files to committed codes: plan, fit, encode, merge and refit."""
