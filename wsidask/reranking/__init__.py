"""Putting the codes' best candidates in a better order: by a model that sees their pixels, or by features."""
