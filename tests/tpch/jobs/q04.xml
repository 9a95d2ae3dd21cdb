<job>
  <jobName>q04</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Order priority checking</description>
  <steps>
    <table id="orders" name="orders"/>
    <table id="lineitem" name="lineitem"/>
    <filter id="placed" from="orders">o_orderdate >= date '1993-07-01' and o_orderdate &lt; date '1993-10-01'</filter>
    <filter id="late" from="lineitem">l_commitdate &lt; l_receiptdate</filter>
    <join id="delayed" from="placed late" type="semi">
      <on>l_orderkey = o_orderkey</on>
    </join>
    <aggregate id="by_priority" from="delayed" groupBy="o_orderpriority">
      <column name="order_count">count(*)</column>
    </aggregate>
    <target id="load" from="by_priority" table="answers.q04" mode="overwrite"/>
  </steps>
</job>
