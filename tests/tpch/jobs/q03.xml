<job>
  <jobName>q03</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Shipping priority</description>
  <steps>
    <table id="customer" name="customer"/>
    <table id="orders" name="orders"/>
    <table id="lineitem" name="lineitem"/>
    <filter id="builders" from="customer">c_mktsegment = 'BUILDING'</filter>
    <filter id="placed" from="orders">o_orderdate &lt; date '1995-03-15'</filter>
    <filter id="unshipped" from="lineitem">l_shipdate > date '1995-03-15'</filter>
    <join id="waiting" from="builders placed unshipped">
      <on>c_custkey = o_custkey</on>
      <on>l_orderkey = o_orderkey</on>
    </join>
    <aggregate id="by_order" from="waiting" groupBy="l_orderkey o_orderdate o_shippriority">
      <column name="revenue">sum(l_extendedprice * (1 - l_discount))</column>
    </aggregate>
    <target id="load" from="by_order" table="answers.q03" mode="overwrite"/>
  </steps>
</job>
