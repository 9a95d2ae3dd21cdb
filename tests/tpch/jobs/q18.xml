<job>
  <jobName>q18</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Large volume customer</description>
  <steps>
    <table id="customer" name="customer"/>
    <table id="orders" name="orders"/>
    <table id="lineitem" name="lineitem"/>
    <aggregate id="large" from="lineitem" groupBy="l_orderkey">
      <having>sum(l_quantity) > 300</having>
    </aggregate>
    <join id="lines" from="customer orders lineitem large">
      <on>c_custkey = o_custkey</on>
      <on>o_orderkey = lineitem.l_orderkey</on>
      <on type="semi">o_orderkey = large.l_orderkey</on>
    </join>
    <aggregate id="by_order" from="lines" groupBy="c_name c_custkey o_orderkey o_orderdate o_totalprice">
      <column name="quantity">sum(l_quantity)</column>
    </aggregate>
    <target id="load" from="by_order" table="answers.q18" mode="overwrite"/>
  </steps>
</job>
