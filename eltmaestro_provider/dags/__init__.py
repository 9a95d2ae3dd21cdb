"""From jobs to DAGs."""
