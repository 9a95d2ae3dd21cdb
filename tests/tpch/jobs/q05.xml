<job>
  <jobName>q05</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Local supplier volume</description>
  <steps>
    <table id="customer" name="customer"/>
    <table id="orders" name="orders"/>
    <table id="lineitem" name="lineitem"/>
    <table id="supplier" name="supplier"/>
    <table id="nation" name="nation"/>
    <table id="region" name="region"/>
    <filter id="placed" from="orders">o_orderdate >= date '1994-01-01' and o_orderdate &lt; date '1995-01-01'</filter>
    <filter id="asia" from="region">r_name = 'ASIA'</filter>
    <join id="local_sales" from="customer placed lineitem supplier nation asia">
      <on>c_custkey = o_custkey</on>
      <on>l_orderkey = o_orderkey</on>
      <on>l_suppkey = s_suppkey and c_nationkey = s_nationkey</on>
      <on>s_nationkey = n_nationkey</on>
      <on>n_regionkey = r_regionkey</on>
    </join>
    <aggregate id="by_nation" from="local_sales" groupBy="n_name">
      <column name="revenue">sum(l_extendedprice * (1 - l_discount))</column>
    </aggregate>
    <target id="load" from="by_nation" table="answers.q05" mode="overwrite"/>
  </steps>
</job>
