<job>
  <jobName>q06</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Forecasting revenue change</description>
  <steps>
    <table id="lineitem" name="lineitem"/>
    <filter id="shipped" from="lineitem">l_shipdate >= date '1994-01-01' and l_shipdate &lt; date '1995-01-01'</filter>
    <filter id="small" from="shipped">l_discount between 0.05 and 0.07 and l_quantity &lt; 24</filter>
    <aggregate id="forgone" from="small">
      <column name="revenue">sum(l_extendedprice * l_discount)</column>
    </aggregate>
    <target id="load" from="forgone" table="answers.q06" mode="overwrite"/>
  </steps>
</job>
