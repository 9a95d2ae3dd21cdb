<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>FLIGHTS_FEED</jobName>
  <jobType>DUCKDB</jobType>
  <timezone>America/New_York</timezone>
  <description>Stands in for an operational system: ops.flights holds the flights that have landed by the run's clock.</description>
  <tag>example</tag>
  <steps>
    <file id="timetable" path="flights.csv" nullText="NA"/>
    <query id="landed" from="timetable">
      select make_timestamp(year, month, day, hour, minute, 0) as scheduled_at,
             carrier, flight, origin, dest, distance, dep_delay, arr_delay
      from timetable
      where scheduled_at + to_minutes(coalesce(dep_delay, 0) + coalesce(air_time, 0)) &lt; '$CURRENT_TIMESTAMP'
    </query>
    <target id="publish" from="landed" table="ops.flights" mode="overwrite"/>
  </steps>
</job>
