/* Whether each disk has the room that its tier counts on, and whether faster tiers are on faster disks. */
#include "doctor_disks.h"

#include "base/clock.h"
#include "base/doctor_rows.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#define READS 63
#define READ_BYTES ((size_t)16 << 10)
#define STRIDE_BYTES (4 * READ_BYTES)
#define FREE_BYTES_MIN (UINT64_C(16) << 20)
/* So short a trial tells kinds of disk apart, and no more. */
#define CLEARLY_FASTER 3

struct disk {
	const char *path; /* NULL if it is not to be tried. */
	dev_t device;
	int64_t read_ns; /* 0 if unknown. */
};

static void disk_check_space(json_t *rows, const struct config *config, struct engine *engine, enum tier tier,
			     const struct statvfs *fs)
{
	const char *path = config->local[tier].path;
	uint64_t total_bytes = (uint64_t)fs->f_blocks * fs->f_frsize,
		 free_bytes = (uint64_t)fs->f_bavail * fs->f_frsize;
	uint64_t capacity_bytes = engine ? engine->tier[tier].capacity_bytes
					 : units_amount_bytes(config->local[tier].capacity, total_bytes);
	/* Only the index knows how much of a used disk is ours. */
	struct marker marker;
	uint64_t room_bytes = engine ? free_bytes + index_totals(engine->index).tier[tier].used_bytes
			      : marker_read(path, &marker, NULL) == 0 ? total_bytes
								      : free_bytes;
	g_autofree char *fix = g_strdup_printf("free some space, or lower capacity in [%s]", tier_name(tier));
	if (free_bytes < MIN(FREE_BYTES_MIN, total_bytes / 16) || (fs->f_files && !fs->f_favail))
		doctor_add(rows, "space", DOCTOR_PROBLEM, fix,
			   "%s: the disk of %s is full: %s and %llu inodes are free", tier_name(tier), path,
			   units_size(free_bytes).text, (unsigned long long)fs->f_favail);
	else if (capacity_bytes > room_bytes)
		doctor_add(rows, "space", DOCTOR_WARNING, fix,
			   "%s: its capacity is %s, but its disk has room for %s", tier_name(tier),
			   units_size(capacity_bytes).text, units_size(room_bytes).text);
	else
		doctor_add(rows, "space", DOCTOR_OK, NULL, "%s: its capacity is %s, and its disk has %s free",
			   tier_name(tier), units_size(capacity_bytes).text, units_size(free_bytes).text);
}

static int disk_compare_times(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* The median of some scattered reads of a nameless file, past the page cache. */
static int disk_time_reads(struct disk *disk)
{
	AUTO_CLOSE int fd = open(disk->path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	g_autofree uint32_t *data = g_malloc(STRIDE_BYTES);
	for (size_t i = 0; i < STRIDE_BYTES / sizeof(*data); i++)
		data[i] = g_random_int();
	for (size_t i = 0; i < READS; i++)
		TRY(transfer_write(fd, data, STRIDE_BYTES, i * STRIDE_BYTES));
	if (fdatasync(fd) < 0)
		return -errno;
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	int64_t took_ns[READS];
	for (size_t i = 0; i < READS; i++) {
		int64_t began_ns = clock_steady_ns();
		TRY(transfer_read(fd, data, READ_BYTES, i * 37 % READS * STRIDE_BYTES));
		took_ns[i] = clock_steady_ns() - began_ns;
	}
	qsort(took_ns, READS, sizeof(*took_ns), disk_compare_times);
	disk->read_ns = MAX(took_ns[READS / 2], 1);
	return 0;
}

/* Returns whether they are in order. */
static bool disks_check_pair(json_t *rows, const struct disk disks[TIER_COUNT], enum tier upper,
			     enum tier lower)
{
	const struct disk *fast = &disks[upper], *slow = &disks[lower];
	if (!fast->path || !slow->path)
		return true;
	if (fast->device == slow->device) {
		doctor_add(rows, "speed", DOCTOR_WARNING,
			   lower == TIER_WARM ? "leave warm out, and give hot its capacity"
					      : "put the tier on a faster disk of its own",
			   "%s and %s are on one disk, so copying between them gains nothing",
			   tier_name(upper), tier_name(lower));
		return false;
	}
	if (!slow->read_ns || fast->read_ns < CLEARLY_FASTER * slow->read_ns)
		return true;
	doctor_add(rows, "speed", DOCTOR_WARNING,
		   lower == TIER_WARM ? "flush, unmount, and swap the disks of hot and warm"
				      : "put the tier on a faster disk, or read the cold directory directly",
		   "%s is slower than %s: a read takes %.3f ms against %.3f ms", tier_name(upper),
		   tier_name(lower), (double)fast->read_ns / NS_PER_MS, (double)slow->read_ns / NS_PER_MS);
	return false;
}

static void disks_check_speed(json_t *rows, struct disk disks[TIER_COUNT])
{
	g_autoptr(GString) times = g_string_new(NULL);
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		int r = disks[tier].path ? disk_time_reads(&disks[tier]) : 0;
		if (r < 0)
			doctor_add(rows, "speed", DOCTOR_SKIPPED, "measure it with 'tierfs bench'",
				   "%s: cannot time a nameless file in %s: %s", tier_name(tier),
				   disks[tier].path, g_strerror(-r));
		if (disks[tier].read_ns)
			g_string_append_printf(times, "%s%s %.3f ms", times->len ? ", " : "", tier_name(tier),
					       (double)disks[tier].read_ns / NS_PER_MS);
	}
	bool in_order = true;
	for (int upper = 0; upper < LOCAL_TIERS; upper++)
		for (int lower = upper + 1; lower < TIER_COUNT; lower++)
			in_order &= disks_check_pair(rows, disks, upper, lower);
	if (in_order && times->len)
		doctor_add(rows, "speed", DOCTOR_OK, NULL, "a 16 KiB read takes: %s", times->str);
}

void doctor_disks(json_t *rows, const struct config *config, struct engine *engine)
{
	struct disk disks[TIER_COUNT] = {0};
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		bool cold = tier == TIER_COLD;
		const char *path = cold ? config->cold.path : config->local[tier].path;
		struct stat about;
		struct statvfs fs;
		/* A tier that is missing or failing has a finding already, and one that has stalled would
		 * hang. */
		if (!path || (cold && (config_cold_is_s3(config) || config->read_only)) ||
		    (engine && health_is_failing(engine, tier, NULL)) || stat(path, &about) < 0 ||
		    statvfs(path, &fs) < 0)
			continue;
		if (!cold)
			disk_check_space(rows, config, engine, tier, &fs);
		if ((uint64_t)fs.f_bavail * fs.f_frsize >= FREE_BYTES_MIN)
			disks[tier] = (struct disk){path, about.st_dev};
	}
	disks_check_speed(rows, disks);
}
