"""Who is who: entries, names, patients, copies and removals. Values in, values out."""
