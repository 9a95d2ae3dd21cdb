<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>FLIGHTS_DAILY</jobName>
  <jobType>DUCKDB</jobType>
  <batchType>DAILY</batchType>
  <timezone>America/New_York</timezone>
  <description>Loads each finished day of flights, and looks back a day for those that landed late.</description>
  <tag>example</tag>
  <steps>
    <table id="source" name="ops.flights"/>
    <target id="flights" from="source" table="dw.flights"
            mode="window" windowColumn="scheduled_at" window="JOB_CUTOFF_DAY"/>

    <query id="by_carrier" after="flights">
      select cast(scheduled_at as date) as day, carrier, count(*) as flights, sum(distance) as miles
      from dw.flights
      where scheduled_at >= '$JOB_CUTOFF_DAY_START_TS'
      group by all
    </query>
    <target id="carriers" from="by_carrier" table="dw.carrier_days"
            mode="window" windowColumn="day" window="JOB_CUTOFF_DAY"/>
  </steps>
</job>
