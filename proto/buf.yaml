version: v2
lint:
  use:
    - STANDARD
  except:
    # A call answers with the resource itself, as the REST routes do.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore:
    - google
breaking:
  use:
    - FILE
