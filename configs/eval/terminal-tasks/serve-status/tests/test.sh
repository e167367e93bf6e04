#!/bin/bash
passes() {
  for _ in $(seq 10); do (: </dev/tcp/127.0.0.1/8123) 2>/dev/null && break || sleep 0.1; done
  exec 3<>/dev/tcp/127.0.0.1/8123 || return 1
  printf 'GET /status HTTP/1.0\r\n\r\n' >&3
  [ "$(timeout 20 sed '1,/^\r$/d' <&3)" = ready ]
}

if passes; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
