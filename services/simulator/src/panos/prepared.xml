<config><devices><entry name="localhost.localdomain">
  <network>
    <interface><ethernet>
      <entry name="ethernet1/1"><layer3/><comment>To the fabric</comment></entry>
      <entry name="ethernet1/2"><layer3/><comment>To the VPCs</comment></entry>
      <entry name="ethernet1/3"><layer3><ip><entry name="203.0.113.2/24"/></ip></layer3></entry>
    </ethernet></interface>
    <virtual-router><entry name="default">
      <interface><member>ethernet1/3</member></interface>
      <routing-table><ip><static-route><entry name="default">
        <destination>0.0.0.0/0</destination>
        <interface>ethernet1/3</interface>
        <nexthop><ip-address>203.0.113.1</ip-address></nexthop>
      </entry></static-route></ip></routing-table>
    </entry></virtual-router>
  </network>
  <vsys><entry name="vsys1">
    <import><network><interface>
      <member>ethernet1/1</member><member>ethernet1/2</member><member>ethernet1/3</member>
    </interface></network></import>
    <zone><entry name="internet">
      <network><layer3><member>ethernet1/3</member></layer3></network>
    </entry></zone>
    <address><entry name="operator-blocked"><ip-netmask>192.0.2.66/32</ip-netmask></entry></address>
    <rulebase><security><rules><entry name="operator-deny">
      <from><member>internet</member></from>
      <to><member>internet</member></to>
      <source><member>operator-blocked</member></source>
      <destination><member>any</member></destination>
      <application><member>any</member></application>
      <service><member>any</member></service>
      <action>deny</action>
    </entry></rules></security></rulebase>
  </entry></vsys>
</entry></devices></config>
