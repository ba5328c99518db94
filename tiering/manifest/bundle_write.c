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

struct packer {
	struct bundle_writing *writing;
	struct archive *archive;
	struct manifest *listed; /* The bundle's own manifest. */
	struct digest *digest;
	struct sha256 last;
	FILE *sums;
	char *buffer;
	struct error *err;
};

static int packer_fail(struct packer *packer)
{
	int code = archive_errno(packer->archive);
	return code > 0 ? error_sys(packer->err, -code, "cannot write the bundle")
			: error_set(packer->err, -EIO, "cannot write the bundle: %s",
				    archive_error_string(packer->archive));
}

static int packer_list(void *arg, const struct manifest_entry *old, const struct manifest_entry *now)
{
	struct packer *packer = arg;
	if (!now)
		return 0;
	struct manifest_entry entry = *now;
	if (S_ISREG(entry.attributes.mode)) {
		bool included = !old || !manifest_same_bytes(old, now);
		g_strlcpy(entry.source, included ? BUNDLE_INCLUDED : BUNDLE_IN_BASE, sizeof(entry.source));
		packer->writing->total_files += included;
		packer->writing->total_bytes += included * entry.size_bytes;
	}
	return manifest_add(packer->listed, &entry, packer->err);
}

static int packer_header(struct packer *packer, const char *name, const struct attributes *attributes,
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
	int r = archive_write_header(packer->archive, member);
	archive_entry_free(member);
	return r == ARCHIVE_OK ? 0 : packer_fail(packer);
}

static int packer_data(struct packer *packer, const void *data, size_t bytes)
{
	digest_add(packer->digest, data, bytes);
	return archive_write_data(packer->archive, data, bytes) == (ssize_t)bytes ? 0 : packer_fail(packer);
}

static void packer_end_member(struct packer *packer, const char *name)
{
	packer->last = digest_end(packer->digest);
	g_autofree char *line = digest_line(&packer->last, name);
	fputs(line, packer->sums);
}

/* `entry` is NULL for one of the bundle's own files. */
static int packer_file(struct packer *packer, const char *name, int fd, uint64_t size_bytes,
		       const struct manifest_entry *entry)
{
	struct bundle_writing *writing = packer->writing;
	struct attributes own = {S_IFREG | 0644, .mtime_ns = clock_wall_ns()};
	struct checksum sum = {0};
	TRY(packer_header(packer, name, entry ? &entry->attributes : &own, size_bytes, NULL));
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		int r = transfer_read(fd, packer->buffer, bytes, at);
		if (r < 0)
			return error_sys(packer->err, r, "cannot read %s/%s", writing->root,
					 entry ? entry->path : name);
		checksum_add(&sum, at, packer->buffer, bytes);
		TRY(packer_data(packer, packer->buffer, bytes));
		if (entry && !writing->proceed(writing->arg, bytes))
			return error_set(packer->err, -ECANCELED, "interrupted");
	}
	if (entry && entry->summed && !checksum_equal(&sum, &entry->sum))
		return error_set(packer->err, -EBADMSG,
				 "%s/%s does not match its checksum; run 'tierfs scrub'", writing->root,
				 entry->path);
	packer_end_member(packer, name);
	return entry && !writing->proceed(writing->arg, 0) ? error_set(packer->err, -ECANCELED, "interrupted")
							   : 0;
}

static int packer_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct packer *packer = arg;
	uint32_t mode = entry->attributes.mode;
	g_autofree char *name = g_strconcat(BUNDLE_DATA, entry->path, NULL);
	if (!S_ISREG(mode))
		return packer_header(packer, name, &entry->attributes, 0,
				     S_ISLNK(mode) ? entry->source : NULL);
	if (!g_str_equal(entry->source, BUNDLE_INCLUDED))
		return 0;
	g_autofree char *path = g_build_filename(packer->writing->root, entry->path, NULL);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_sys(packer->err, -errno, "cannot open %s", path);
	return packer_file(packer, name, fd, entry->size_bytes, entry);
}

static int packer_version_header(struct packer *packer)
{
	const struct version_header *base = packer->writing->base_version_header;
	struct version_header header = *packer->writing->header;
	g_strlcpy(header.base_name, base ? base->name : "", sizeof(header.base_name));
	g_strlcpy(header.base_id, base ? base->id : "", sizeof(header.base_id));
	header.imported = header.by_user = false; /* These are true of one site. */
	json_t *object = version_header_encode(&header);
	g_autofree char *text = json_dumps(object, JSON_INDENT(1));
	json_decref(object);
	TRY(packer_header(packer, BUNDLE_VERSION_HEADER,
			  &(struct attributes){S_IFREG | 0644, .mtime_ns = clock_wall_ns()}, strlen(text),
			  NULL));
	TRY(packer_data(packer, text, strlen(text)));
	packer_end_member(packer, BUNDLE_VERSION_HEADER);
	return 0;
}

static int packer_run(struct packer *packer)
{
	struct bundle_writing *writing = packer->writing;
	error_set(packer->err, 0, "cannot read the version's manifest");
	TRY(manifest_merge(writing->base, writing->manifest, packer_list, packer));
	TRY(manifest_finish(packer->listed, packer->err));

	/* GNU tar's format holds names as bytes, of any length. */
	if (archive_write_set_format_gnutar(packer->archive) ||
	    archive_write_add_filter_zstd(packer->archive) ||
	    archive_write_set_bytes_in_last_block(packer->archive, 1) ||
	    archive_write_open_fd(packer->archive, writing->fd))
		return packer_fail(packer);
	TRY(packer_version_header(packer));
	TRY(packer_file(packer, BUNDLE_MANIFEST, packer->listed->lines_fd, packer->listed->lines_bytes,
			NULL));
	TRY(manifest_merge(NULL, packer->listed, packer_entry, packer));
	if (fflush(packer->sums) || ferror(packer->sums))
		return error_sys(packer->err, -errno, "cannot write a temporary file in %s",
				 writing->scratch);
	TRY(packer_file(packer, BUNDLE_SUMS, fileno(packer->sums), (uint64_t)ftello(packer->sums), NULL));
	return archive_write_close(packer->archive) ? packer_fail(packer) : 0;
}

int bundle_write(struct bundle_writing *writing, struct sha256 *ret_fingerprint, struct error *err)
{
	AUTO_MANIFEST struct manifest *listed = NULL;
	AUTO(bundle_close) FILE *sums = NULL;
	TRY(manifest_create(writing->scratch, true, &listed, err));
	TRY(bundle_temporary(writing->scratch, &sums, err));
	AUTO(digest_free) struct digest *digest = digest_new();
	g_autofree char *buffer = g_malloc(CHUNK_BYTES);
	struct packer packer = {writing, archive_write_new(), listed, digest, .sums = sums, buffer, err};
	int r = packer_run(&packer);
	if (r < 0)
		archive_write_fail(packer.archive); /* Or it would pad the last member to its length. */
	archive_write_free(packer.archive);
	*ret_fingerprint = packer.last;
	return r;
}
