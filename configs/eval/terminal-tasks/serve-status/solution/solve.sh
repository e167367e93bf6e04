#!/bin/bash
set -euo pipefail
mkdir -p /app/site
echo ready >/app/site/status
python3 -m http.server 8123 --bind 127.0.0.1 --directory /app/site >/dev/null 2>&1 &
until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done
