# shellcheck shell=bash
# What tools/demo and tools/test need on Debian 12. They source this from the repository's root.

BUILD_PACKAGES=(gcc g++ libc6-dev meson ninja-build pkg-config fuse3 libfuse3-dev libglib2.0-dev libjansson-dev
	libxxhash-dev libzstd-dev librocksdb-dev libseccomp-dev libcurl4-openssl-dev
	libssl-dev libexpat1-dev libarchive-dev libmicrohttpd-dev libsystemd-dev)
PACKAGING_PACKAGES=(dpkg-dev git lowdown python3-pip python3-setuptools python3-wheel)
TRAINING_PACKAGES=(python3 python3-torch python3-torchvision python3-pil dataset-fashion-mnist)
CHECK_PACKAGES=(erofs-utils clang-format clang-tidy shellcheck flake8 mypy libcmocka-dev python3-pytest python3-pytest-xdist
	python3-pytest-timeout python3-boto3 python3-lmdb python3-h5py python3-numpy fio git rsync sqlite3
	rocksdb-tools e2fsprogs xfsprogs btrfs-progs openssl zstd util-linux-extra zsh prometheus strace iproute2
	bindfs acl rclone s3fs media-types)
# The upgrade tests build the released commit, which needs these too.
RELEASE_PACKAGES=(libinih-dev liburing-dev)

require_root() {
	if [ "$(id -u)" != 0 ]; then
		echo "$0 installs packages and mounts filesystems: run it with sudo" >&2
		exit 1
	fi
}

install_packages() {
	local package missing=()
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
	done
	[ ${#missing[@]} = 0 ] && return
	echo "Installing ${missing[*]}" >&2
	apt-get -qq update &&
		DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "${missing[@]}" >/dev/null
}

# MinIO where it is at hand or micromamba can bring it, otherwise Ceph; or the one asked for. Leaves it on PATH.
install_s3_server() {
	local prefix=$PWD/.cache/minio seaweedfs=$PWD/.cache/seaweedfs
	PATH=$PATH:$prefix/bin:$seaweedfs/bin
	if [ "${TIERFS_S3_SERVER:-}" = seaweedfs ]; then
		command -v weed >/dev/null || micromamba create -q -y -p "$seaweedfs" -c conda-forge seaweedfs
		return
	fi
	if [ "${TIERFS_S3_SERVER:-}" != ceph ]; then
		command -v "${TIERFS_MINIO:-minio}" >/dev/null && return
		if command -v micromamba >/dev/null; then
			micromamba create -q -y -p "$prefix" -c conda-forge minio-server
			return
		fi
	fi
	install_packages radosgw ceph-mon ceph-osd
}

# PyTorch 2 and the frameworks on top of it, which Debian lacks. micromamba has a build without CUDA's
# gigabytes. The copy of the list marks a finished install.
install_frameworks() {
	local prefix=$PWD/.cache/frameworks list=tools/dev/frameworks.txt
	cmp -s $list "$prefix/frameworks.txt" && return
	echo "Installing the training frameworks in $prefix" >&2
	rm -rf "$prefix"
	if command -v micromamba >/dev/null; then
		micromamba create -q -y -p "$prefix" -c conda-forge python=3.12 pip numpy \
			"pytorch=$(sed -n 's/^torch==//p' $list)=cpu_generic*"
	else
		install_packages python3-venv && /usr/bin/python3 -m venv "$prefix"
	fi &&
		PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install -q -r $list &&
		cp $list "$prefix"
}

install_for_demo() {
	install_packages "${BUILD_PACKAGES[@]}" "${TRAINING_PACKAGES[@]}"
}

install_for_tests() {
	install_packages "${BUILD_PACKAGES[@]}" "${TRAINING_PACKAGES[@]}" "${CHECK_PACKAGES[@]}" \
		"${PACKAGING_PACKAGES[@]}" "${RELEASE_PACKAGES[@]}" && install_s3_server
}

# configure FOLDER OPTION...: sets a build folder up, or brings it up to date.
configure() {
	local again=()
	[ -f "$1/build.ninja" ] && again=(--reconfigure)
	mkdir -p "$1"
	meson setup "${again[@]}" "$@" >"$1/setup.log" || {
		cat "$1/setup.log"
		return 1
	}
}
