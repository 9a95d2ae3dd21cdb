"""Airflow operators: thin shells around the run time."""
