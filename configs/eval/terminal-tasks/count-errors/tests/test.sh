#!/bin/bash
passes() {
  [ "$(cat /app/errors.txt)" = $'billing 3\ngateway 2\nsearch 1' ]
}

if passes; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
