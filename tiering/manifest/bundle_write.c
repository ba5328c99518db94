#include "manifest/bundle_write.h"

#include "base/clock.h"
#include "manifest/bundle.h"
#include "manifest/digest.h"
#include "manifest/line.h"
#include "store/checksum.h"
#include "store/transfer.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

struct archiver {
	struct bundle_writing *writing;
	struct archive *archive;
	struct manifest *listed; /* The bundle's own manifest. */
	struct digest *digest;
	struct sha256 last;
	FILE *sums;
	char *buffer;
	struct error *err;
};

static int archiver_fail(struct archiver *archiver)
{
	int code = archive_errno(archiver->archive);
	return code > 0 ? error_sys(archiver->err, -code, "cannot write the bundle")
			: error_set(archiver->err, -EIO, "cannot write the bundle: %s",
				    archive_error_string(archiver->archive));
}

static int archiver_list(void *arg, const struct manifest_entry *old, const struct manifest_entry *now)
{
	struct archiver *archiver = arg;
	if (!now)
		return 0;
	struct manifest_entry entry = *now;
	if (S_ISREG(entry.attributes.mode)) {
		bool included = !old || !manifest_same_bytes(old, now);
		g_strlcpy(entry.source, included ? BUNDLE_INCLUDED : BUNDLE_IN_BASE, sizeof(entry.source));
		archiver->writing->total_files += included;
		archiver->writing->total_bytes += included * entry.size_bytes;
	}
	return manifest_add(archiver->listed, &entry, archiver->err);
}

static int archiver_header(struct archiver *archiver, const char *name, const struct attributes *attributes,
			   uint64_t size_bytes, const char *target)
{
	struct archive_entry *member = archive_entry_new();
	archive_entry_copy_pathname(member, name);
	archive_entry_set_mode(member, acl_mode_alone(attributes));
	archive_entry_set_uid(member, attributes->uid);
	archive_entry_set_gid(member, attributes->gid);
	archive_entry_set_mtime(member, MAX(attributes->mtime_ns, 0) / NS_PER_S, 0);
	archive_entry_set_size(member, (int64_t)size_bytes);
	archive_entry_copy_symlink(member, target);
	int r = archive_write_header(archiver->archive, member);
	archive_entry_free(member);
	return r == ARCHIVE_OK ? 0 : archiver_fail(archiver);
}

static int archiver_data(struct archiver *archiver, const void *data, size_t bytes)
{
	digest_add(archiver->digest, data, bytes);
	return archive_write_data(archiver->archive, data, bytes) == (ssize_t)bytes ? 0
										    : archiver_fail(archiver);
}

static void archiver_end_member(struct archiver *archiver, const char *name)
{
	archiver->last = digest_end(archiver->digest);
	g_autofree char *line = digest_line(&archiver->last, name);
	fputs(line, archiver->sums);
}

/* `entry` is NULL for one of the bundle's own files. */
static int archiver_file(struct archiver *archiver, const char *name, int fd, uint64_t size_bytes,
			 const struct manifest_entry *entry)
{
	struct bundle_writing *writing = archiver->writing;
	struct attributes own = {S_IFREG | 0644, .mtime_ns = clock_wall_ns()};
	struct checksum sum = {0};
	TRY(archiver_header(archiver, name, entry ? &entry->attributes : &own, size_bytes, NULL));
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		int r = transfer_read(fd, archiver->buffer, bytes, at);
		if (r < 0)
			return error_sys(archiver->err, r, "cannot read %s/%s", writing->root,
					 entry ? entry->path : name);
		checksum_add(&sum, at, archiver->buffer, bytes);
		TRY(archiver_data(archiver, archiver->buffer, bytes));
		if (entry && !writing->proceed(writing->arg, bytes))
			return error_set(archiver->err, -ECANCELED, "interrupted");
	}
	if (entry && entry->summed && !checksum_equal(&sum, &entry->sum))
		return error_set(archiver->err, -EBADMSG,
				 "%s/%s does not match its checksum; run 'tierfs scrub'", writing->root,
				 entry->path);
	archiver_end_member(archiver, name);
	return entry && !writing->proceed(writing->arg, 0)
		       ? error_set(archiver->err, -ECANCELED, "interrupted")
		       : 0;
}

static int archiver_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct archiver *archiver = arg;
	uint32_t mode = entry->attributes.mode;
	g_autofree char *name = g_strconcat(BUNDLE_DATA, entry->path, NULL);
	if (!S_ISREG(mode))
		return archiver_header(archiver, name, &entry->attributes, 0,
				       S_ISLNK(mode) ? entry->source : NULL);
	if (!g_str_equal(entry->source, BUNDLE_INCLUDED))
		return 0;
	g_autofree char *path = g_build_filename(archiver->writing->root, entry->path, NULL);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_sys(archiver->err, -errno, "cannot open %s", path);
	return archiver_file(archiver, name, fd, entry->size_bytes, entry);
}

static int archiver_version_header(struct archiver *archiver)
{
	const struct version_header *base = archiver->writing->base_version_header;
	struct version_header header = *archiver->writing->header;
	g_strlcpy(header.base_name, base ? base->name : "", sizeof(header.base_name));
	g_strlcpy(header.base_id, base ? base->id : "", sizeof(header.base_id));
	header.imported = header.by_user = false; /* These are true of one site. */
	json_t *object = version_header_encode(&header);
	g_autofree char *text = json_dumps(object, JSON_INDENT(1));
	json_decref(object);
	TRY(archiver_header(archiver, BUNDLE_VERSION_HEADER,
			    &(struct attributes){S_IFREG | 0644, .mtime_ns = clock_wall_ns()}, strlen(text),
			    NULL));
	TRY(archiver_data(archiver, text, strlen(text)));
	archiver_end_member(archiver, BUNDLE_VERSION_HEADER);
	return 0;
}

static int archiver_run(struct archiver *archiver)
{
	struct bundle_writing *writing = archiver->writing;
	error_set(archiver->err, 0, "cannot read the version's manifest");
	TRY(manifest_merge(writing->base, writing->manifest, archiver_list, archiver));
	TRY(manifest_finish(archiver->listed, archiver->err));

	/* GNU tar's format holds names as bytes, of any length. */
	if (archive_write_set_format_gnutar(archiver->archive) ||
	    archive_write_add_filter_zstd(archiver->archive) ||
	    archive_write_set_bytes_in_last_block(archiver->archive, 1) ||
	    archive_write_open_fd(archiver->archive, writing->fd))
		return archiver_fail(archiver);
	TRY(archiver_version_header(archiver));
	TRY(archiver_file(archiver, BUNDLE_MANIFEST, archiver->listed->lines_fd,
			  archiver->listed->lines_bytes, NULL));
	TRY(manifest_merge(NULL, archiver->listed, archiver_entry, archiver));
	if (fflush(archiver->sums) || ferror(archiver->sums))
		return error_sys(archiver->err, -errno, "cannot write a temporary file in %s",
				 writing->scratch);
	TRY(archiver_file(archiver, BUNDLE_SUMS, fileno(archiver->sums), (uint64_t)ftello(archiver->sums),
			  NULL));
	return archive_write_close(archiver->archive) ? archiver_fail(archiver) : 0;
}

int bundle_write(struct bundle_writing *writing, struct sha256 *ret_fingerprint, struct error *err)
{
	AUTO_MANIFEST struct manifest *listed = NULL;
	AUTO(bundle_close) FILE *sums = NULL;
	TRY(manifest_create(writing->scratch, true, &listed, err));
	TRY(bundle_temporary(writing->scratch, &sums, err));
	AUTO(digest_free) struct digest *digest = digest_new();
	g_autofree char *buffer = g_malloc(CHUNK_BYTES);
	struct archiver archiver = {writing, archive_write_new(), listed, digest, .sums = sums, buffer, err};
	int r = archiver_run(&archiver);
	if (r < 0)
		archive_write_fail(archiver.archive); /* Or it would pad the last member to its length. */
	archive_write_free(archiver.archive);
	*ret_fingerprint = archiver.last;
	return r;
}
