"""Side-by-side measurements. Run one from the project's root, as `python -m benchmarks.NAME`."""

import os

os.environ.update(
    AIRFLOW__CORE__LOAD_EXAMPLES="false",
    AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    SCARF_ANALYTICS="false",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
)
