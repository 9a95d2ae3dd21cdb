<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>MEDALLION_BRONZE</jobName>
  <jobType>DUCKDB</jobType>
  <batchType>DAILY</batchType>
  <description>Lands each day's rows as the file has them.</description>
  <tag>example</tag>
  <steps>
    <file id="raw" path="../flights/flights.csv" nullText="NA"/>
    <target id="land" from="raw" table="bronze.flights" mode="window" windowColumn="time_hour"/>
  </steps>
</job>
