<job>
  <jobName>q22</jobName>
  <jobType>POSTGRES</jobType>
  <platformID>warehouse</platformID>
  <description>Global sales opportunity</description>
  <steps>
    <table id="customer" name="customer"/>
    <table id="orders" name="orders"/>
    <function id="coded" from="customer" keep="true">
      <column name="cntrycode">substring(c_phone from 1 for 2)</column>
    </function>
    <filter id="chosen" from="coded">cntrycode in ('13', '31', '23', '29', '30', '18', '17')</filter>
    <filter id="in_credit" from="chosen">c_acctbal > 0.00</filter>
    <aggregate id="typical" from="in_credit">
      <column name="balance">avg(c_acctbal)</column>
    </aggregate>
    <join id="prospects" from="chosen typical orders">
      <on>c_acctbal > balance</on>
      <on type="anti">o_custkey = c_custkey</on>
    </join>
    <aggregate id="by_country" from="prospects" groupBy="cntrycode">
      <column name="numcust">count(*)</column>
      <column name="totacctbal">sum(c_acctbal)</column>
    </aggregate>
    <target id="load" from="by_country" table="answers.q22" mode="overwrite"/>
  </steps>
</job>
