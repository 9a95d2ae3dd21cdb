<job>
  <jobName>q07</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Volume shipping</description>
  <steps>
    <table id="supplier" name="supplier"/>
    <table id="lineitem" name="lineitem"/>
    <table id="orders" name="orders"/>
    <table id="customer" name="customer"/>
    <table id="nation" name="nation"/>
    <function id="origin" from="nation">
      <column name="supp_key">n_nationkey</column>
      <column name="supp_nation">n_name</column>
    </function>
    <function id="destination" from="nation">
      <column name="cust_key">n_nationkey</column>
      <column name="cust_nation">n_name</column>
    </function>
    <filter id="shipped" from="lineitem">l_shipdate between date '1995-01-01' and date '1996-12-31'</filter>
    <join id="shipping" from="supplier shipped orders customer origin destination">
      <on>s_suppkey = l_suppkey</on>
      <on>o_orderkey = l_orderkey</on>
      <on>c_custkey = o_custkey</on>
      <on>s_nationkey = supp_key</on>
      <on>c_nationkey = cust_key</on>
      <column name="supp_nation"/>
      <column name="cust_nation"/>
      <column name="l_year">extract(year from l_shipdate)</column>
      <column name="volume">l_extendedprice * (1 - l_discount)</column>
    </join>
    <filter id="crossing" from="shipping">
      (supp_nation = 'FRANCE' and cust_nation = 'GERMANY') or (supp_nation = 'GERMANY' and cust_nation = 'FRANCE')
    </filter>
    <aggregate id="by_year" from="crossing" groupBy="supp_nation cust_nation l_year">
      <column name="revenue">sum(volume)</column>
    </aggregate>
    <target id="load" from="by_year" table="answers.q07" mode="overwrite"/>
  </steps>
</job>
