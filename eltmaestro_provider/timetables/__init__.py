"""Timetables, registered with Airflow by `plugin`."""
