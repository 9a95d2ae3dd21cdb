"""Where Airflow's settings, connections and secrets meet the run time."""
