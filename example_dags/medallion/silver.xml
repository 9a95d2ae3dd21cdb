<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>MEDALLION_SILVER</jobName>
  <jobType>DUCKDB</jobType>
  <batchType>DAILY</batchType>
  <follows job="bronze.xml"/>
  <description>Keeps one clean row for each flight that took off.</description>
  <tag>example</tag>
  <steps>
    <query id="flown">
      select time_hour + to_minutes(minute) as scheduled_at, carrier, flight, origin, dest, dep_delay
      from bronze.flights
      where dep_time is not null
        and time_hour >= '$BATCH_START_DATA_VALIDITY_TIMESTAMP'
        and time_hour &lt; '$BATCH_END_DATA_VALIDITY_TIMESTAMP'
    </query>
    <target id="clean" from="flown" table="silver.flights" mode="merge" keys="scheduled_at carrier flight"/>
  </steps>
</job>
