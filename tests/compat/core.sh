# shellcheck shell=bash
# The system tests that are run again on other libraries and kernels. Source this from the repository's root.
# shellcheck source=tools/dev/root.sh
. tools/dev/root.sh

# shellcheck disable=SC2034
CORE_TESTS=(test_{posix,metadata,mmap,migration,restart,recover,shutdown,kernels,local_only}.py)
CORE_PACKAGES=(libcmocka-dev python3-pytest python3-pytest-xdist python3-pytest-timeout python3-boto3 e2fsprogs
	fio openssl zstd)

# system_tests BINARY PYTEST_ARGUMENT...
system_tests() {
	# Before version 7, pytest does not read this path from pytest.ini.
	TIERFS_BINARY=$1 PYTHONPATH=$(sed -n 's/^pythonpath = //p' tests/system/pytest.ini | tr ' ' :) \
		env -C tests/system /usr/bin/python3 -B -m pytest -q -n "$(nproc)" -p no:cacheprovider "${@:2}"
}

# Sets TIERFS_BINARY to an optimised build with crash points, unless it names one already.
build_here() {
	install_packages "${BUILD_PACKAGES[@]}" "${CORE_PACKAGES[@]}"
	if [ -z "${TIERFS_BINARY:-}" ]; then
		configure build-optimised -Ddebug=false -Dcrash_points=true -Dman=disabled
		ninja -C build-optimised tierfs
	fi
	TIERFS_BINARY=$(realpath "${TIERFS_BINARY:-build-optimised/tierfs}")
}

# build_in_root RELEASE: leaves build-debianRELEASE/tierfs.
build_in_root() {
	root_prepare "$1" "${BUILD_PACKAGES[@]}" "${CORE_PACKAGES[@]}"
	# shellcheck disable=SC2016
	root_run "$1" bash -ec '. tools/dev/install.sh
		configure "$0" -Dwerror=true -Dtests=enabled -Dcrash_points=true -Doptimization=0 -Ddebug=false
		ninja -C "$0" tierfs' "build-debian$1"
}

# lend_s3_server ROOT: MinIO is one static file. Without it, the root's S3 tests are skipped.
lend_s3_server() {
	install_s3_server
	! command -v minio >/dev/null || cp --update --dereference "$(command -v minio)" "$1/usr/bin"
}
