# shellcheck shell=bash
# Debian roots to build and test in, kept in .cache/roots. Source this from the repository's root.
# shellcheck source=tools/dev/install.sh
. tools/dev/install.sh

ROOTS=${TIERFS_ROOTS:-$PWD/.cache/roots}
declare -A SUITES=([11]=bullseye [12]=bookworm [13]=trixie)

# root_run RELEASE COMMAND...: runs it in /source, which is the repository. Its mounts and processes end with it.
root_run() {
	# shellcheck disable=SC2016
	unshare --mount --pid --fork --kill-child sh -ec '
		mount --bind "$0" "$0"
		mkdir -p "$0/source"
		mount --bind . "$0/source"
		mount --rbind /dev "$0/dev"
		mount --rbind /sys "$0/sys"
		mount -t proc proc "$0/proc"
		cd "$0"
		pivot_root . mnt
		umount --lazy /mnt
		cd /source
		env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8 "$@"' \
		"$ROOTS/$1" "${@:2}"
}

# root_prepare RELEASE PACKAGE...
root_prepare() {
	local root=$ROOTS/$1
	if [ -z "${SUITES[$1]:-}" ]; then
		echo "'$1' is not a Debian release that is known here; name 11, 12 or 13" >&2
		exit 2
	fi
	if [ ! -d "$root" ]; then
		echo "Bootstrapping Debian $1" >&2
		install_packages debootstrap
		rm -rf --one-file-system "$root.new"
		mkdir -p "$ROOTS"
		unshare --mount debootstrap --variant=minbase "${SUITES[$1]}" "$root.new" >"$root.log"
		echo force-unsafe-io >"$root.new/etc/dpkg/dpkg.cfg.d/scratch"
		cp /etc/hosts "$root.new/etc"
		ln -s ../proc/self/mounts "$root.new/etc/mtab" # As a boot would. fusermount3 needs it.
		mv "$root.new" "$root"
	fi
	root_run "$1" bash -c '. tools/dev/install.sh && install_packages "$@"' install "${@:2}"
}
