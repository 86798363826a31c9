<response status="success" code="19"><result total-count="1"><rules>
<entry name="acme &amp; co" uuid="1">
<from><member>acme</member><member>any</member></from>
<description><![CDATA[a < b]]> &#233;</description><!-- kept apart -->
</entry>
</rules></result></response>
