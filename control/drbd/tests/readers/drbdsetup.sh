#!/bin/sh
# Stands in for drbdsetup. The name of the resource says how to behave.
captures=$(dirname "$0")/../captures/utils-9.34
for resource; do :; done

case "$*" in
"show --json --show-defaults $resource") file=protocol-a.show.json ;;
"status --json $resource") file=healthy-3.json ;;
*) echo "unexpected arguments: $*" >&2; exit 1 ;;
esac
answer() { sed -e "s/\"r0\"/\"$resource\"/" -e "$1" "$captures/$file"; }

case "$resource $1" in
"protocol-a "*) answer '' ;;
"protocol-c "*) answer 's/"protocol": "A"/"protocol": "C"/' ;;
"no-protocol "*) answer '/"protocol"/d' ;;
"exit-10 "*) echo '[]'; echo "$resource: No such resource" >&2; exit 10 ;;
"exit-20 "*) printf 'unrecognized option --json\nUSAGE: drbdsetup\n' >&2; exit 20 ;;
*" show") answer '' ;;
"fails-late status") answer ''; exit 1 ;;
"empty status") ;;
"endless status") exec cat /dev/zero ;;
"hangs."*) echo $$ >"${TMPDIR:-/tmp}/$resource"; exec sleep 60 ;;
"hangs-closed."*) echo $$ >"${TMPDIR:-/tmp}/$resource"; answer ''; exec sleep 60 >&- 2>&- ;;
esac
