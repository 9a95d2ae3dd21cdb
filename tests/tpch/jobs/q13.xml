<job>
  <jobName>q13</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Customer distribution</description>
  <steps>
    <table id="customer" name="customer"/>
    <table id="orders" name="orders"/>
    <filter id="ordinary" from="orders">o_comment not like '%special%requests%'</filter>
    <join id="placed" from="customer ordinary" type="left">
      <on>c_custkey = o_custkey</on>
    </join>
    <aggregate id="by_customer" from="placed" groupBy="c_custkey">
      <column name="c_count">count(o_orderkey)</column>
    </aggregate>
    <aggregate id="distribution" from="by_customer" groupBy="c_count">
      <column name="custdist">count(*)</column>
    </aggregate>
    <target id="load" from="distribution" table="answers.q13" mode="overwrite"/>
  </steps>
</job>
