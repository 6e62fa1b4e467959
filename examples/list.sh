#!/bin/sh
# The five latest sessions, as one JSON-RPC response.
echo '{"jsonrpc":"2.0","id":1,"method":"session/list","params":{"limit":5}}' | coder rpc
