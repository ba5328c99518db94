/* What each load does. The training shapes are those of MLPerf Storage, over far less data. */
#include "loads.h"

#include "base/clock.h"
#include "bench.h"
#include "data.h"
#include "trial.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define PAGE_BYTES UINT64_C(4096)

int load_open(const struct trial *trial, uint64_t file, struct error *err)
{
	g_autofree char *path = data_path(trial, file);
	int fd = open(path, O_RDONLY | O_CLOEXEC | (trial->access == ACCESS_DIRECT ? O_DIRECT : 0));
	return fd < 0 ? error_sys(err, -errno, "cannot open %s", path) : fd;
}

/* Reads one sample into the buffer, a piece at a time, from `mapping` if there is one. */
static int load_sample(const struct trial *trial, int fd, const char *mapping, uint64_t sample, char *buffer,
		       struct error *err)
{
	uint64_t align = trial->access == ACCESS_DIRECT ? PAGE_BYTES : 1;
	uint64_t at = sample * trial->load->sample_bytes, end = at + trial->load->sample_bytes;
	while (at < end) {
		at = at / align * align;
		ssize_t bytes = (ssize_t)((MIN(end - at, BENCH_PIECE_BYTES) + align - 1) / align * align);
		if (mapping)
			memcpy(buffer, mapping + at, (size_t)bytes);
		else if ((bytes = pread(fd, buffer, (size_t)bytes, (off_t)at)) < 0)
			return error_sys(err, -errno, "cannot read a file in %s", trial->folder);
		if (at + (uint64_t)bytes < end && (uint64_t)bytes < align)
			return error_set(err, -ENODATA, "a file in %s is short; remove that folder",
					 trial->folder);
		at += (uint64_t)bytes;
	}
	return 0;
}

static int load_whole_file(struct trial *trial, uint64_t nth, char *buffer, struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	size_t bytes = trial->samples_per_file * trial->load->sample_bytes;
	AUTO_CLOSE int fd = load_open(trial, trial->order[nth], err);
	TRY(fd);
	char *mapping = NULL;
	if (trial->access == ACCESS_MMAP) {
		struct stat st;
		if (fstat(fd, &st) == 0 && (size_t)st.st_size < bytes)
			return error_set(err, -ENODATA, "a file in %s is short; remove that folder",
					 trial->folder);
		if ((mapping = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0)) == MAP_FAILED)
			return error_sys(err, -errno, "cannot map a file in %s", trial->folder);
	}
	int r = 0;
	for (uint64_t sample = 0; r == 0 && sample < trial->samples_per_file; sample++) {
		if ((r = load_sample(trial, fd, mapping, sample, buffer, err)) == 0)
			trial_note_sample(trial, began_ns);
		began_ns = clock_steady_ns();
	}
	if (mapping)
		munmap(mapping, bytes);
	return r;
}

static int load_random_sample(struct trial *trial, uint64_t nth, char *buffer, struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	uint32_t sample = trial->order[nth];
	TRY(load_sample(trial, trial->fds[sample % trial->files], NULL, sample / trial->files, buffer, err));
	trial_note_sample(trial, began_ns);
	return 0;
}

static int load_scan_folder(struct trial *trial, uint64_t nth, char *buffer, struct error *err)
{
	g_autofree char *path = data_folder_path(trial, nth);
	int64_t began_ns = clock_steady_ns();
	uint64_t left = MIN(DATA_FILES_PER_FOLDER, trial->files - nth * DATA_FILES_PER_FOLDER);
	g_autoptr(DIR) folder = opendir(path);
	if (!folder)
		return error_sys(err, -errno, "cannot list %s", path);
	for (struct dirent *entry; (entry = readdir(folder));) {
		struct stat st;
		if (entry->d_name[0] == '.' || !left)
			continue;
		if (fstatat(dirfd(folder), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return error_sys(err, -errno, "cannot stat a file in %s", path);
		trial_note_sample(trial, began_ns);
		began_ns = clock_steady_ns();
		left--;
	}
	return left ? error_set(err, -ENOENT, "files are missing from %s; remove %s", path, trial->folder)
		    : 0;
}

static int load_create(struct trial *trial, uint64_t nth, char *buffer, struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	g_autofree char *path = data_path(trial, nth);
	TRY(data_write(path, trial->load->sample_bytes, false, buffer, err));
	trial_note_sample(trial, began_ns);
	return 0;
}

static int load_save(struct trial *trial, uint64_t nth, char *buffer, struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	g_autofree char *path = data_path(trial, nth);
	g_autofree char *temporary = g_strconcat(path, ".tmp", NULL);
	TRY(data_write(temporary, trial->samples_per_file * trial->load->sample_bytes, true, buffer, err));
	if (rename(temporary, path) < 0)
		return error_sys(err, -errno, "cannot rename %s", temporary);
	trial_note_sample(trial, began_ns);
	return 0;
}

bool load_is_random(const struct load *load)
{
	return load->step == load_random_sample;
}

bool load_is_scan(const struct load *load)
{
	return load->step == load_scan_folder;
}

const struct load bench_loads[] = {
	{"unet3d", load_whole_file, 146600000, 1, 4, 7, 0.323, .data = "unet3d"},
	{"resnet50", load_whole_file, 114700, 1251, 8, 400, 0.224, .data = "resnet50"},
	{"cosmoflow", load_whole_file, 2830000, 1, 4, 1, 0.0035, .data = "cosmoflow"},
	{"images", load_whole_file, 110000, 1, 8, 256, 0.1, .data = "images"},
	{"tiny", load_whole_file, 4000, 1, 8, .files = 20000, .data = "tiny"},
	{"random-4k", load_random_sample, 4096, .threads = 8, .files = 4, .data = "records",
	 .whole_size = true},
	{"random-128k", load_random_sample, 131072, .threads = 8, .files = 4, .data = "records",
	 .whole_size = true},
	{"scan", load_scan_folder, 0, 1, 1, .files = 100000, .data = "scan"},
	{"create", load_create, 4000, 1, 1, .files = 10000},
	{"checkpoint-save", load_save, BENCH_PIECE_BYTES, .threads = 1, .files = 1, .whole_size = true},
	{"checkpoint-load", load_whole_file, BENCH_PIECE_BYTES, .threads = 1, .files = 1,
	 .data = "checkpoint", .whole_size = true},
};
const size_t bench_load_count = G_N_ELEMENTS(bench_loads);
