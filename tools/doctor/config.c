#include "config.h"

#include "doctor.h"

#include "engine/offline.h"
#include "engine/tier_lock.h"
#include "fs/kernel.h"
#include "fs/passthrough.h"
#include "fs/sandbox.h"

#include <fcntl.h>

static bool examine_has_leases(const char *directory)
{
	AUTO_CLOSE int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	return fd < 0 || fcntl(fd, F_SETLEASE, F_WRLCK) == 0; /* Innocent unless it could be tried. */
}

static void examine_fuse(json_t *rows, const struct config *config)
{
	AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (device < 0) {
		doctor_add(rows, "fuse", DOCTOR_PROBLEM,
			   errno == EACCES ? "run 'chmod 666 /dev/fuse', or mount as root"
					   : "run 'modprobe fuse'; give a container --device /dev/fuse",
			   "cannot open /dev/fuse: %s", g_strerror(errno));
		return;
	}
	uint64_t offers = 0;
	int r = kernel_ask_offers(device, &offers);
	g_autofree char *helper = g_find_program_in_path("fusermount3");
	if (r == 0)
		doctor_add_resend(rows, offers & KERNEL_RESEND);
	else if (r != -EPERM)
		doctor_add(rows, "fuse", DOCTOR_SKIPPED, "mount, and run 'tierfs doctor' on the mount",
			   "cannot try a connection: %s", g_strerror(-r));
	else if (geteuid() == 0)
		doctor_add(rows, "fuse", DOCTOR_PROBLEM, "give the container or service CAP_SYS_ADMIN",
			   "root may not mount here");
	else
		doctor_add(
			rows, "fuse", helper ? DOCTOR_OK : DOCTOR_PROBLEM, "install fuse3, or mount as root",
			"a user mounts through fusermount3, which is %s", helper ? "installed" : "missing");
	if (r == 0 || r == -EPERM)
		doctor_add_passthrough(rows, !config->passthrough             ? PASSTHROUGH_UNWANTED
					     : r == -EPERM                    ? PASSTHROUGH_FORBIDDEN
					     : !(offers & KERNEL_PASSTHROUGH) ? PASSTHROUGH_ABSENT
					     : !examine_has_leases(config->local[TIER_HOT].paths[0])
						     ? PASSTHROUGH_NO_LEASES
						     : NULL);
}

void doctor_examine_config(json_t *rows, const struct config *config, const char *mountpoint)
{
	struct error err;
	if (config->local_only && sandbox_forbid_network(&err) < 0)
		doctor_add_error(rows, "local-only", "run a kernel with CONFIG_SECCOMP_FILTER", &err);
	else if (config->local_only)
		doctor_add(rows, "local-only", DOCTOR_OK, NULL,
			   "the kernel forbids the network, to these checks too");
	if (mountpoint && !g_file_test(mountpoint, G_FILE_TEST_IS_DIR))
		doctor_add(rows, "directories", DOCTOR_PROBLEM,
			   "create it, or run 'tierfs umount' on a dead mount",
			   "the mount point %s is not a directory", mountpoint);

	/* The lock makes the directories that are missing, for as long as they are being tried. */
	struct tier_lock lock;
	int r = tier_lock_take(&lock, config, mountpoint, &err);
	bool locked = r == 0;
	if (locked)
		r = engine_examine_losses(config, &err);
	if (r == -EBUSY)
		doctor_add(rows, "directories", DOCTOR_WARNING,
			   "run 'tierfs doctor' on its mount point instead", "a mount is using these tiers");
	else if (r == -ENODEV || r == -EUCLEAN)
		doctor_add_error(rows, "directories", "bring the disk back before mounting", &err);
	else if (r < 0)
		doctor_add_error(rows, "directories",
				 "name directories that the user who mounts can write to", &err);
	else if (tier_lock_misses_drives(config, &err))
		doctor_add(rows, "directories", DOCTOR_WARNING, "bring the disk back, or leave the drive out",
			   "%s", err.text);
	else
		doctor_add(rows, "directories", DOCTOR_OK, NULL,
			   "apart, and each is new, empty or this mount's");
	examine_fuse(rows, config);
	engine_examine_disks(rows, config);
	if (locked)
		tier_lock_release(&lock, true);
	engine_examine_stores(rows, config);
}
