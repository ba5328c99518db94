#!/bin/bash
# usage: tools/dev/build_release.sh [FOLDER]
#
# Builds the released commit for the upgrade tests, once: its files go to FOLDER/source, and its program to
# FOLDER/tierfs. If the history lacks the commit, FOLDER/missing says so, and the tests are skipped.
set -euo pipefail

RELEASE=5219dc490b37401ece14c79998ac574330ac23f8
repository=$(readlink -f "$(dirname "$(readlink -f "$0")")/../..")
folder=${1:-$repository/build-test/release}

# The tests run as root, in a checkout that may be someone else's.
in_history() {
	git -c safe.directory="$repository" -C "$repository" "$@"
}

mkdir -p "$folder"
cd "$folder"
if [ -x tierfs ] && grep -qsx "$RELEASE" commit; then
	exit 0
fi
rm -rf source build tierfs commit missing
if ! cause=$(in_history cat-file -t "$RELEASE" 2>&1); then
	echo "git cannot find the released commit ${RELEASE:0:7} ($cause); use a clone with the whole history" |
		tee missing
	exit 0
fi

mkdir source
in_history archive "$RELEASE" | tar -x -C source
meson setup build source -Doptimization=0 -Ddebug=false -Dtests=disabled -Dman=disabled
ninja -C build tierfs
mv build/tierfs .
rm -rf build
echo "$RELEASE" >commit
