#include "bundles.h"

#include "address.h"
#include "base/clock.h"
#include "base/units.h"
#include "dataset.h"
#include "engine/description.h"
#include "fs/protocol.h"
#include "manifest/bundle.h"
#include "manifest/bundle_read.h"
#include "manifest/bundle_write.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

struct meter {
	struct progress_bar progress;
	const uint64_t *total_files, *total_bytes;
	json_int_t files, bytes;
};

static volatile sig_atomic_t interrupted;

static void export_interrupt(int signal)
{
	interrupted = 1;
}

/* With no bytes, a file has ended. */
static bool meter_count(void *arg, uint64_t bytes)
{
	struct meter *meter = arg;
	meter->files += !bytes;
	meter->bytes += (json_int_t)bytes;
	g_autoptr(json_t) report =
		json_pack("{sI,sI,sI,sI}", "files", meter->files, "bytes", meter->bytes, "total_files",
			  (json_int_t)*meter->total_files, "total_bytes", (json_int_t)*meter->total_bytes);
	progress_bar_update(&meter->progress, report);
	return !interrupted;
}

static void meter_conclude(struct meter *meter, const char *verb)
{
	progress_bar_clear(&meter->progress);
	meter->progress.files = meter->files;
	meter->progress.bytes = meter->bytes;
	progress_bar_conclude(&meter->progress, verb);
}

static int export_compare(void *arg, const struct manifest_entry *old, const struct manifest_entry *now)
{
	if (!old || !now || attributes_grant_alike(&old->attributes, &now->attributes))
		return 0;
	return error_set(
		arg, -EPERM,
		"%s has proved to have another owner or mode than the version gives it; export again, "
		"and the bundle will have those",
		old->path);
}

/* Reading a file may have shown the daemon that the manifest had only a guess (I10). */
static int export_confirm(struct address *address, const struct manifest *written, struct error *err)
{
	struct version_header header;
	AUTO_MANIFEST struct manifest *now = NULL;
	error_set(err, -EIO, "cannot confirm the modes in %s; export again", address->path);
	return address_open(address, &header, &now) ? -EIO
						    : manifest_merge(written, now, export_compare, err);
}

/* The bundle gets its name only once it is whole and on the disk. Only its maker is known to have the right
 * to read all of it (I10). */
static int export_write(struct bundle_writing *writing, struct address *address, const char *path,
			struct sha256 *ret)
{
	g_autofree char *folder = g_path_get_dirname(path);
	g_autofree char *partial = g_strconcat(path, ".partial-XXXXXX", NULL);
	struct sigaction action = {.sa_handler = export_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	AUTO_CLOSE int fd = writing->fd = g_mkstemp_full(partial, O_WRONLY | O_CLOEXEC, 0600);
	if (fd < 0)
		return command_fail("cannot create %s: %s", path, g_strerror(errno));
	struct error err;
	int r = bundle_write(writing, ret, &err);
	progress_bar_clear(&((struct meter *)writing->arg)->progress);
	if (r == 0)
		r = export_confirm(address, writing->manifest, &err);
	AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (r == 0 &&
	    (fsync(fd) < 0 || rename(partial, path) < 0 || (folder_fd >= 0 && fsync(folder_fd) < 0)))
		r = error_sys(&err, -errno, "cannot write %s", path);
	if (r < 0)
		unlink(partial);
	return r < 0 ? command_fail("%s", err.text) : 0;
}

static int export_run(char **arguments)
{
	g_autofree char *since = NULL;
	const GOptionEntry options[] = {
		{"since", 0, 0, G_OPTION_ARG_FILENAME, &since, "Leave out what this version has too", "NAME"},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	AUTO(address_clear) struct address base_address = {0};
	STEP(command_parse(&dataset_export_command, arguments, options, &operands));
	STEP(address_parse(&dataset_export_command, operands[0], NULL, &address));
	struct stat st;
	if (lstat(operands[1], &st) == 0)
		return command_fail("%s exists already; remove it, or choose another name", operands[1]);

	struct version_header header, base_version_header;
	AUTO_MANIFEST struct manifest *manifest = NULL;
	AUTO_MANIFEST struct manifest *base = NULL;
	STEP(address_open(&address, &header, &manifest));
	g_autofree char *root = client_resolve(address.path);
	if (stat(root, &st) < 0 || !ino_is_version(st.st_ino))
		return command_fail("%s is hidden by a real file of that name, or its directory is gone",
				    address.path);
	if (since) {
		STEP(address_parse_beside(&dataset_export_command, since, &address, &base_address));
		STEP(address_open(&base_address, &base_version_header, &base));
		if (!g_str_equal(base_version_header.dataset, header.dataset))
			return command_misused(&dataset_export_command,
					       "--since takes a version of the same tree");
	}

	struct meter meter = {progress_bar_begin()};
	struct bundle_writing writing = {
		-1,           g_get_tmp_dir(), &header, base ? &base_version_header : NULL, manifest, base,
		address.path, meter_count,     &meter};
	meter.total_files = &writing.total_files;
	meter.total_bytes = &writing.total_bytes;
	struct sha256 fingerprint;
	STEP(export_write(&writing, &address, operands[1], &fingerprint));
	meter_conclude(&meter, "exported");
	puts(fingerprint.hex);
	return 0;
}

const struct command dataset_export_command = {
	.name = "dataset export",
	.operands = "TREE@NAME FILE",
	.summary = "Write a version as a zstd tar, for a site with no network",
	.details = "It prints the bundle's fingerprint, which 'import --expect' checks.",
	.run = export_run,
};

static int import_note_piece(void *meter, uint64_t offset_bytes, const void *data, size_t bytes,
			     struct error *err)
{
	return !meter_count(meter, bytes);
}

static int import_note_entry(void *meter, struct manifest_entry *entry, const struct sha256 *sha256,
			     struct error *err)
{
	return sha256 && !meter_count(meter, 0);
}

/* In this process, so that a bad bundle never reaches the daemon. */
static int import_verify(const char *path, struct version_header *ret_version_header,
			 struct sha256 *ret_fingerprint)
{
	struct stat st;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return command_fail("cannot open %s: %s", path, g_strerror(errno));
	if (!S_ISREG(st.st_mode))
		return command_fail("%s is not a regular file, and a bundle is read twice", path);
	struct meter meter = {progress_bar_begin(), &ret_version_header->files, &ret_version_header->bytes};
	struct bundle_reading reading = {fd, g_get_tmp_dir(), &meter, .piece = import_note_piece,
					 import_note_entry};
	struct error err;
	int r = bundle_read(&reading, ret_version_header, ret_fingerprint, &err);
	progress_bar_clear(&meter.progress);
	if (r < 0)
		return command_fail("%s is refused, and nothing was changed: %s", path, err.text);
	meter_conclude(&meter, "verified");
	return 0;
}

/* Stands in for the private directory that the version lay behind (I10): that one, or else the first below it
 * that the site lacks. */
static void import_make_gate(const char *mountpoint, const struct version_header *header)
{
	g_auto(GStrv) names = g_strsplit(header->dataset, "/", -1);
	g_autoptr(GString) path = g_string_new(mountpoint);
	for (uint32_t depth = 1; header->gate_depth && depth < g_strv_length(names); depth++) {
		g_string_append_printf(path, "/%s", names[depth - 1]);
		bool closes = depth >= header->gate_depth;
		if (mkdir(path->str, closes ? 0700 : 0755) == 0 && closes) {
			command_say("the version comes from a private directory, so %s is private; chown or "
				    "chmod it to let users in",
				    path->str);
			return;
		}
	}
}

static int import_run(char **arguments)
{
	g_autofree char *expected = NULL;
	gboolean pack = FALSE;
	const GOptionEntry options[] = {
		{"expect", 0, 0, G_OPTION_ARG_FILENAME, &expected, "Refuse it unless export printed this",
		 "FINGERPRINT"},
		{"pack", 0, 0, G_OPTION_ARG_NONE, &pack,
		 "Store it as a pack, and not as an object for each file", NULL},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	STEP(command_parse(&dataset_import_command, arguments, options, &operands));
	AUTO_CLOSE int connection = -1;
	STEP(client_connect(operands[1], &connection)); /* Before hours of reading. */
	struct stat bundle, mount;
	if (stat(operands[0], &bundle) == 0 && stat(operands[1], &mount) == 0 &&
	    bundle.st_dev == mount.st_dev)
		return command_fail("%s is inside the mount, which the daemon cannot read from; move it out",
				    operands[0]);

	struct version_header header;
	struct sha256 fingerprint;
	STEP(import_verify(operands[0], &header, &fingerprint));
	if (expected && g_ascii_strcasecmp(g_strstrip(expected), fingerprint.hex) != 0)
		return command_fail("%s is refused, and nothing was changed: its fingerprint is %s",
				    operands[0], fingerprint.hex);

	g_autofree char *path = realpath(operands[0], NULL);
	g_autoptr(json_t) order = json_pack("{ss,so,sb}", "order", "dataset import", "path",
					    dataset_bytes(path ? path : ""), "pack", pack);
	struct progress_bar progress = progress_bar_begin();
	STEP(client_order(order, operands + 1, &progress));
	g_autofree char *tree = g_build_filename(operands[1], header.dataset, NULL);
	g_autofree char *above = g_path_get_dirname(tree);
	import_make_gate(operands[1], &header);
	if (g_mkdir_with_parents(above, 0755) < 0)
		return command_fail("it is imported, but cannot be seen until %s is a directory: %s", above,
				    g_strerror(errno));
	command_say("imported %s@%s: %" PRIu64 " file%s, %s", tree, header.name, header.files,
		    command_plural((long long)header.files), units_size(header.bytes).text);
	puts(fingerprint.hex);
	return 0;
}

const struct command dataset_import_command = {
	.name = "dataset import",
	.operands = "FILE MOUNTPOINT",
	.summary = "Verify a bundle, and add its version to a mount's cold tier",
	.details = "If it is interrupted, run it again: what was stored is not stored twice.",
	.run = import_run,
};
