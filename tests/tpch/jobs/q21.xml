<job>
  <jobName>q21</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Suppliers who kept orders waiting</description>
  <steps>
    <table id="supplier" name="supplier"/>
    <table id="lineitem" name="lineitem"/>
    <table id="orders" name="orders"/>
    <table id="nation" name="nation"/>
    <filter id="late" from="lineitem">l_receiptdate > l_commitdate</filter>
    <filter id="also_late" from="lineitem">l_receiptdate > l_commitdate</filter>
    <filter id="finished" from="orders">o_orderstatus = 'F'</filter>
    <filter id="saudi" from="nation">n_name = 'SAUDI ARABIA'</filter>
    <join id="alone_late" from="supplier late finished saudi lineitem also_late">
      <on>s_suppkey = late.l_suppkey</on>
      <on>o_orderkey = late.l_orderkey</on>
      <on>s_nationkey = n_nationkey</on>
      <on type="semi">lineitem.l_orderkey = late.l_orderkey and lineitem.l_suppkey != late.l_suppkey</on>
      <on type="anti">also_late.l_orderkey = late.l_orderkey and also_late.l_suppkey != late.l_suppkey</on>
    </join>
    <aggregate id="by_supplier" from="alone_late" groupBy="s_name">
      <column name="numwait">count(*)</column>
    </aggregate>
    <target id="load" from="by_supplier" table="answers.q21" mode="overwrite"/>
  </steps>
</job>
