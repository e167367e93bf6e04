#!/bin/bash
passes() {
  [ "$(cat /app/greeting.txt)" = hello ]
}

if passes; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
