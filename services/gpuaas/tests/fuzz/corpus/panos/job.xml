<?xml version="1.0"?><response status="success"><result><job><id>7</id><status>FIN</status><result>OK</result></job></result></response>
