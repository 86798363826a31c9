<response status="error" code="15"><msg><line>Another commit is in progress</line></msg></response>
