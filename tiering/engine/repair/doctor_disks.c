/* Whether each disk has the room that its tier counts on, and whether faster tiers are on faster disks. */
#include "doctor_disks.h"

#include "base/clock.h"
#include "base/config_drives.h"
#include "base/doctor_rows.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#define READS 63
#define READ_BYTES ((size_t)16 << 10)
#define STRIDE_BYTES (4 * READ_BYTES)
#define FREE_BYTES_MIN (UINT64_C(16) << 20)
/* So short a trial tells kinds of disk apart, and no more. */
#define CLEARLY_FASTER 3

struct disk {
	enum tier tier;
	unsigned position;
	const char *path;
	char name[256]; /* Its tier's, and its path too if that has several. */
	dev_t device;
	struct statvfs fs;
	const struct drive *drive; /* NULL unless it is mounted. */
	bool tried;                /* It has room for the trial. */
	int64_t read_ns;           /* 0 if unknown. */
};

struct disks {
	struct disk of[DRIVES_MAX + 1];
	unsigned count;
};

static uint64_t disk_total_bytes(const struct disk *disk)
{
	return (uint64_t)disk->fs.f_blocks * disk->fs.f_frsize;
}

static uint64_t disk_capacity_bytes(const struct config *config, const struct disks *disks,
				    const struct disk *disk)
{
	if (disk->drive)
		return disk->drive->capacity_bytes;
	struct config_disk sizes[TIER_DRIVES_MAX] = {0};
	uint64_t capacities_bytes[TIER_DRIVES_MAX];
	for (const struct disk *other = disks->of; other < disks->of + disks->count; other++)
		if (other->tier == disk->tier)
			sizes[other->position] = (struct config_disk){other->device, disk_total_bytes(other)};
	config_capacities(&config->local[disk->tier], sizes, capacities_bytes);
	return capacities_bytes[disk->position];
}

static void disk_check_space(json_t *rows, const struct disk *disk, uint64_t capacity_bytes)
{
	const char *path = disk->path;
	const struct statvfs *fs = &disk->fs;
	uint64_t total_bytes = disk_total_bytes(disk), free_bytes = (uint64_t)fs->f_bavail * fs->f_frsize;
	/* Only the index knows how much of a used disk is ours. */
	struct marker marker;
	uint64_t room_bytes = disk->drive ? free_bytes + drive_totals(disk->drive).used_bytes
			      : marker_read(path, &marker, NULL) == 0 ? total_bytes
								      : free_bytes;
	g_autofree char *fix =
		g_strdup_printf("free some space, or lower capacity in [%s]", tier_name(disk->tier));
	if (free_bytes < MIN(FREE_BYTES_MIN, total_bytes / 16) || (fs->f_files && !fs->f_favail))
		doctor_add(rows, "space", DOCTOR_PROBLEM, fix,
			   "%s: the disk of %s is full: %s and %llu inodes are free", tier_name(disk->tier),
			   path, units_size(free_bytes).text, (unsigned long long)fs->f_favail);
	else if (capacity_bytes > room_bytes)
		doctor_add(rows, "space", DOCTOR_WARNING, fix,
			   "%s: its capacity is %s, but its disk has room for %s", disk->name,
			   units_size(capacity_bytes).text, units_size(room_bytes).text);
	else
		doctor_add(rows, "space", DOCTOR_OK, NULL, "%s: its capacity is %s, and its disk has %s free",
			   disk->name, units_size(capacity_bytes).text, units_size(free_bytes).text);
}

static void disk_check_labels(json_t *rows, const struct disk *disk)
{
	if (getxattr(disk->path, "user.tfs", NULL, 0) < 0 && errno == ENOTSUP)
		doctor_add(rows, "labels", DOCTOR_WARNING, "put the tier on ext4, XFS, btrfs or ZFS",
			   "%s: %s has no extended attributes, so its files cannot be recovered without the "
			   "index",
			   tier_name(disk->tier), disk->path);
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
static bool disks_check_pair(json_t *rows, const struct disk *fast, const struct disk *slow)
{
	bool peers = fast->tier == slow->tier;
	if (fast->device == slow->device) {
		doctor_add(rows, "speed", DOCTOR_WARNING,
			   peers                     ? "give the tier one directory on each disk"
			   : slow->tier == TIER_WARM ? "leave warm out, and give hot its capacity"
						     : "put the tier on a faster disk of its own",
			   "%s and %s are on one disk, so %s", fast->name, slow->name,
			   peers ? "they share its space and its speed"
				 : "copying between them gains nothing");
		return false;
	}
	if (peers || !slow->read_ns || fast->read_ns < CLEARLY_FASTER * slow->read_ns)
		return true;
	doctor_add(rows, "speed", DOCTOR_WARNING,
		   slow->tier == TIER_WARM
			   ? "flush, unmount, and swap the disks of hot and warm"
			   : "put the tier on a faster disk, or read the cold directory directly",
		   "%s is slower than %s: a read takes %.3f ms against %.3f ms", fast->name, slow->name,
		   (double)fast->read_ns / NS_PER_MS, (double)slow->read_ns / NS_PER_MS);
	return false;
}

static void disks_check_speed(json_t *rows, struct disks *disks)
{
	g_autoptr(GString) times = g_string_new(NULL);
	struct disk *end = disks->of + disks->count;
	for (struct disk *disk = disks->of; disk < end; disk++) {
		int r = disk->tried ? disk_time_reads(disk) : 0;
		if (r < 0)
			doctor_add(rows, "speed", DOCTOR_SKIPPED, "measure it with 'tierfs bench'",
				   "%s: cannot time a nameless file in %s: %s", tier_name(disk->tier),
				   disk->path, g_strerror(-r));
		if (disk->read_ns)
			g_string_append_printf(times, "%s%s %.3f ms", times->len ? ", " : "", disk->name,
					       (double)disk->read_ns / NS_PER_MS);
	}
	bool in_order = true;
	for (const struct disk *upper = disks->of; upper < end; upper++) {
		bool faulted[TIER_COUNT] = {false}; /* One finding for each tier is enough. */
		for (const struct disk *lower = upper + 1; upper->tried && lower < end; lower++)
			if (lower->tried && !faulted[lower->tier] && !disks_check_pair(rows, upper, lower)) {
				faulted[lower->tier] = true;
				in_order = false;
			}
	}
	if (in_order && times->len)
		doctor_add(rows, "speed", DOCTOR_OK, NULL, "a 16 KiB read takes: %s", times->str);
}

/* A directory that is missing or failing has a finding already, and one that has stalled would hang. */
static void disks_add(struct disks *disks, struct disk disk, bool alone)
{
	struct stat about;
	if ((disk.drive && health_drive_is_failing(disk.drive, NULL)) || stat(disk.path, &about) < 0 ||
	    statvfs(disk.path, &disk.fs) < 0)
		return;
	g_snprintf(disk.name, sizeof(disk.name), "%s%s%s", tier_name(disk.tier), alone ? "" : " ",
		   alone ? "" : disk.path);
	disk.device = about.st_dev;
	disk.tried = (uint64_t)disk.fs.f_bavail * disk.fs.f_frsize >= FREE_BYTES_MIN;
	disks->of[disks->count++] = disk;
}

void doctor_disks(json_t *rows, const struct config *config, struct engine *engine)
{
	g_autofree struct disks *disks = g_new0(struct disks, 1);
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		const struct config_local *local = &config->local[tier];
		for (unsigned i = 0; i < local->drives; i++)
			disks_add(disks,
				  (struct disk){tier, i, local->paths[i],
						.drive = engine ? drive_at(engine, tier, i) : NULL},
				  local->drives == 1);
	}
	for (const struct disk *disk = disks->of; disk < disks->of + disks->count; disk++) {
		disk_check_space(rows, disk, disk_capacity_bytes(config, disks, disk));
		disk_check_labels(rows, disk);
	}
	if (!config_cold_is_s3(config) && !config->read_only &&
	    (!engine || health_check_cold(engine, &(struct error){""}) == 0))
		disks_add(disks, (struct disk){TIER_COLD, 0, config->cold.path}, true);
	disks_check_speed(rows, disks);
}
