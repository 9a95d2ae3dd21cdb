<job>
  <jobName>q01</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Pricing summary report</description>
  <steps>
    <table id="lineitem" name="lineitem"/>
    <filter id="shipped" from="lineitem">l_shipdate &lt;= date '1998-12-01' - interval '90' day</filter>
    <function id="discounted" from="shipped" keep="true">
      <column name="disc_price">l_extendedprice * (1 - l_discount)</column>
    </function>
    <aggregate id="summary" from="discounted" groupBy="l_returnflag l_linestatus">
      <column name="sum_qty">sum(l_quantity)</column>
      <column name="sum_base_price">sum(l_extendedprice)</column>
      <column name="sum_disc_price">sum(disc_price)</column>
      <column name="sum_charge">sum(disc_price * (1 + l_tax))</column>
      <column name="avg_qty">avg(l_quantity)</column>
      <column name="avg_price">avg(l_extendedprice)</column>
      <column name="avg_disc">avg(l_discount)</column>
      <column name="count_order">count(*)</column>
    </aggregate>
    <target id="load" from="summary" table="answers.q01" mode="overwrite"/>
  </steps>
</job>
