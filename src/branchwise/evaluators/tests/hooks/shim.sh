# Run $bw_program with its report switched on. A script of that name, first on the PATH, reads this.
# An interpreter gets back the variables that a wrapper has replaced.

# Take our entry out of each variable. With the argument "renew", put it back in all but the PATH.
bw_variables() {
  while IFS='	' read -r bw_name bw_separator bw_entry; do
    eval "bw_value=\${$bw_name-}"
    case $bw_value in
      "$bw_entry") bw_value= ;;
      *"$bw_entry$bw_separator"*)
        bw_value=${bw_value%%"$bw_entry$bw_separator"*}${bw_value#*"$bw_entry$bw_separator"} ;;
      *) bw_value=${bw_value%"$bw_separator$bw_entry"} ;;
    esac
    if [ "$1" = renew ] && [ "$bw_name" != PATH ]; then
      bw_value=$bw_entry${bw_value:+$bw_separator$bw_value}
    fi
    if [ -n "$bw_value" ]; then export "$bw_name=$bw_value"; else unset "$bw_name"; fi
  done <"$bw_folder/variables"
  # However our folder is spelt on the PATH, the program that we run must be another.
  bw_rest=$PATH: PATH=
  while [ -n "$bw_rest" ]; do
    [ "${bw_rest%%:*}" -ef "$bw_folder/bin" ] || PATH=$PATH${bw_rest%%:*}:
    bw_rest=${bw_rest#*:}
  done
  PATH=${PATH%:}
}

bw_begin() {
  bw_variables hide
  bw_number=1
  while bw_report=$bw_folder/reports/$bw_program.$bw_number; ! (set -C; true >"$bw_report") 2>&-; do
    [ -e "$bw_report" ] || return
    bw_number=$((bw_number + 1))
  done
}

# Say whether one of the arguments, up to any "--", is one of the options in the first.
bw_has() {
  bw_options=" $1 "
  shift
  for bw_word; do
    [ "$bw_word" != -- ] || return 1
    case $bw_options in *" ${bw_word%%=*} "*) return 0 ;; esac
  done
  return 1
}

# Output goes through the report and not a pipe, which a process that a test leaves would hold open.
bw_go() {
  [ "$1" = test ] && ! bw_has "-c -h -list -n -fuzz -bench" "$@" && bw_begin || return
  shift
  if bw_has "-json --json" "$@"; then
    go test "$@" >>"$bw_report"
    bw_status=$?
    cat "$bw_report"
  else
    if [ "$1" = -C ]; then
      bw_place=$2
      shift 2
      go test -C "$bw_place" -json "$@" >>"$bw_report"
    else
      go test -json "$@" >>"$bw_report"
    fi
    bw_status=$?
    bw_has "-v --v -test.v" "$@"
    LC_ALL=C awk -v is_quiet=$? -f "$bw_folder/go_output.awk" "$bw_report"
  fi
  exit $bw_status
}

# With --quiet, the tests would not be named. Without --no-fail-fast, later targets would not run.
bw_cargo() {
  bw_command=
  for bw_word; do
    case $bw_word in -* | +*) ;; *) bw_command=$bw_word; break ;; esac
  done
  [ "$bw_command" = test ] || [ "$bw_command" = t ] || return
  ! bw_has "--no-run -h --help --message-format" "$@" && bw_begin || return
  ! bw_has --no-fail-fast "$@" || bw_command=
  for bw_word; do
    shift
    case $bw_word in -q | --quiet) ;; *) set -- "$@" "$bw_word" ;; esac
    if [ -n "$bw_command" ] && [ "$bw_word" = "$bw_command" ]; then
      set -- "$@" --no-fail-fast
      bw_command=
    fi
  done
  cargo "$@" >>"$bw_report" 2>&1
  bw_status=$?
  cat "$bw_report"
  exit $bw_status
}

bw_ctest() {
  bw_others="-N --show-only --version --help -S -SP --build-and-test --output-junit"
  ! bw_has "$bw_others" "$@" && bw_begin || return
  exec ctest --output-junit "$bw_report" --test-output-size-passed 1000000 "$@"
}

case $bw_program in go | cargo | ctest) "bw_$bw_program" "$@" ;; esac
bw_variables renew
exec "$bw_program" "$@"
