<?xml version="1.0" encoding="UTF-8"?>
<job>
  <jobName>MEDALLION</jobName>
  <jobType>DUCKDB</jobType>
  <batchType>DAILY</batchType>
  <schedule cycle="true"/>
  <description>Runs the bronze, silver and gold layers as one batch, with one window.</description>
  <tag>example</tag>
  <serviceNote>Each layer is a job of its own, and can also be run alone.</serviceNote>
  <steps>
    <jobStep id="bronze" job="bronze.xml"/>
    <jobStep id="silver" job="silver.xml" after="bronze"/>
    <jobStep id="gold" job="gold.xml" after="silver">
      <variable name="$VAR_LATE_MINUTES">30</variable>
    </jobStep>
  </steps>
</job>
