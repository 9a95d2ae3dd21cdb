<job>
  <jobName>q15</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Top supplier</description>
  <steps>
    <table id="lineitem" name="lineitem"/>
    <table id="supplier" name="supplier"/>
    <filter id="shipped" from="lineitem">l_shipdate >= date '1996-01-01' and l_shipdate &lt; date '1996-04-01'</filter>
    <aggregate id="by_supplier" from="shipped" groupBy="l_suppkey">
      <column name="total_revenue">sum(l_extendedprice * (1 - l_discount))</column>
    </aggregate>
    <cache id="revenue" from="by_supplier"/>
    <aggregate id="best" from="revenue">
      <column name="most">max(total_revenue)</column>
    </aggregate>
    <join id="winners" from="revenue best supplier">
      <on>total_revenue = most</on>
      <on>s_suppkey = l_suppkey</on>
      <column name="s_suppkey"/>
      <column name="s_name"/>
      <column name="s_address"/>
      <column name="s_phone"/>
      <column name="total_revenue"/>
    </join>
    <target id="load" from="winners" table="answers.q15" mode="overwrite"/>
  </steps>
</job>
