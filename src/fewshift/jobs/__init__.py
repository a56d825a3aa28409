"""From a job file to validated rows with fair labels, as of a day."""
