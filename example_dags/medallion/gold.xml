<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>MEDALLION_GOLD</jobName>
  <jobType>DUCKDB</jobType>
  <description>Rebuilds a small mart of punctuality by airport.</description>
  <tag>example</tag>
  <jobVariable name="$VAR_LATE_MINUTES" description="A flight that leaves this much later is late.">15</jobVariable>
  <steps>
    <query id="by_airport">
      select origin, count(*) as flights, count(*) filter (where dep_delay >= $VAR_LATE_MINUTES) as late
      from silver.flights
      group by origin
    </query>
    <target id="mart" from="by_airport" table="gold.punctuality" mode="overwrite"/>
  </steps>
</job>
