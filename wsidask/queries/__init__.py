"""What is searched for: a query's codes, and how a picture is cut to get them. No store is read."""
