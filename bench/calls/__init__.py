"""Every public call, for the survey: a module for each area."""
