publish() {
  folder="$EVALSTREAM_CHECKPOINTS/step_$1"
  [ -e "$folder/STABLE" ] && return
  mkdir -p "$folder"; echo "$1" > "$folder/weights"
  TZ=UTC0 touch -t 200101010000 "$folder/weights" STABLE; mv STABLE "$folder"
}
publish 10
until [ -e finish ]; do sleep 0.05; done
publish 20
