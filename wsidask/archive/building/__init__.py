"""Making an archive and changing it: index, import, survey, upkeep and the doctor."""
