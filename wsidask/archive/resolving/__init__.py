"""From whatever a user marked to a query: a code matrix at one of the archive's scales."""
