#include "data.h"

#include "bench.h"
#include "trial.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define READY "ready"
#define PAGE_BYTES 4096
#define WALK_FDS 8

char *data_folder_path(const struct trial *trial, uint64_t folder)
{
	return g_strdup_printf("%s/%05" PRIu64, trial->folder, folder);
}

char *data_path(const struct trial *trial, uint64_t file)
{
	return g_strdup_printf("%s/%05" PRIu64 "/%08" PRIu64, trial->folder, file / DATA_FILES_PER_FOLDER,
			       file);
}

char *data_new_buffer(void)
{
	g_autoptr(GRand) random = g_rand_new();
	uint32_t *words = aligned_alloc(PAGE_BYTES, BENCH_PIECE_BYTES + 2 * (size_t)PAGE_BYTES);
	if (!words)
		g_error("out of memory");
	for (size_t i = 0; i < BENCH_PIECE_BYTES / sizeof(*words); i++)
		words[i] = g_rand_int(random);
	return (char *)words;
}

int data_write(const char *path, uint64_t bytes, bool sync, char *buffer, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	for (ssize_t done = 0; fd >= 0 && bytes; bytes -= (uint64_t)done) {
		size_t piece_bytes = MIN(bytes, BENCH_PIECE_BYTES);
		for (size_t at = 0; at < piece_bytes; at += PAGE_BYTES) /* No two blocks are the same. */
			++*(uint64_t *)(buffer + at);
		if (bench_interrupted)
			return error_set(err, -EINTR, "interrupted");
		if ((done = write(fd, buffer, piece_bytes)) < 0)
			return error_sys(err, -errno, "cannot write %s", path);
	}
	if (fd < 0 || (sync && fsync(fd) < 0) || close(scope_take_fd(&fd)) < 0)
		return error_sys(err, -errno, "cannot write %s", path);
	return 0;
}

int data_prepare(const struct trial *trial, struct error *err)
{
	g_autofree char *ready = g_build_filename(trial->folder, READY, NULL);
	if (trial->load->data && access(ready, F_OK) == 0)
		return 0;
	g_autofree char *buffer = data_new_buffer();
	for (uint64_t file = 0; file < trial->files; file++) {
		g_autofree char *folder = data_folder_path(trial, file / DATA_FILES_PER_FOLDER);
		g_autofree char *path = data_path(trial, file);
		if (bench_interrupted)
			return error_set(err, -EINTR, "interrupted");
		if (file % DATA_FILES_PER_FOLDER == 0 && g_mkdir_with_parents(folder, 0755) < 0)
			return error_sys(err, -errno, "cannot create %s", folder);
		if (trial->load->data)
			TRY(data_write(path, trial->samples_per_file * trial->load->sample_bytes, false,
				       buffer, err));
	}
	if (trial->load->data)
		TRY(data_write(ready, 0, false, buffer, err));
	return 1;
}

static int data_remove_one(const char *path, const struct stat *st, int kind, struct FTW *place)
{
	return remove(path);
}

int data_remove(const struct trial *trial, struct error *err)
{
	g_autofree char *ready = g_build_filename(trial->folder, READY, NULL);
	g_autofree char *above = g_path_get_dirname(trial->folder);
	unlink(ready);
	if (nftw(trial->folder, data_remove_one, WALK_FDS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 &&
	    errno != ENOENT)
		return error_sys(err, -errno, "cannot remove %s", trial->folder);
	rmdir(above); /* Unless other data is kept there. */
	return 0;
}
