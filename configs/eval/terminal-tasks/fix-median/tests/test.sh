#!/bin/bash
gives() {
  python3 /app/median.py "${@:2}" | awk -v wanted="$1" '{ found = $1 } END { exit !(NR == 1 && found == wanted) }'
}

passes() {
  gives 2 3 1 2 && gives 10 9 100 10 && gives 2.5 4 1 3 2 && gives -1.5 -1.5
}

if passes; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
