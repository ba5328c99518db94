/* A bundle comes from outside, so no name in it is ever used as a local path. Its members must be exactly
 * those that its manifest lists, in that order. */
#include "manifest/bundle_read.h"

#include "manifest/bundle.h"
#include "manifest/digest.h"
#include "manifest/line.h"
#include "store/checksum.h"
#include "store/transfer.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>

#define BLOCK_BYTES (256 << 10)

struct unpacker {
	const struct bundle_reading *reading;
	struct archive *archive;
	struct archive_entry *member;
	struct version_header *header;
	struct manifest *listed;
	struct digest *digest;
	struct sha256 last;
	FILE *sums;           /* As SHA256SUMS should be. */
	GString *text;        /* The line of that which is being matched, */
	size_t matched_bytes; /* and how much of it has been. */
	struct checksum sum;
	char *buffer;
	struct error *err;
};

static int unpacker_fail(struct unpacker *unpacker, const char *name)
{
	const char *cause = archive_error_string(unpacker->archive);
	return error_set(unpacker->err, -EBADMSG, "it is cut short or damaged at %s (%s)", name,
			 cause ? cause : "the data ends");
}

/* With NULL for `name`, the archive must end here. */
static int unpacker_next(struct unpacker *unpacker, const char *name, uint32_t type)
{
	int r = archive_read_next_header(unpacker->archive, &unpacker->member);
	if (r == ARCHIVE_EOF)
		return name ? error_set(unpacker->err, -EBADMSG, "it is incomplete: %s is missing", name) : 0;
	const char *found = r < ARCHIVE_WARN ? NULL : archive_entry_pathname(unpacker->member);
	if (!found)
		return unpacker_fail(unpacker, name ? name : "its end");

	g_autofree char *bare = g_strndup(found, strlen(found) - g_str_has_suffix(found, "/"));
	if (!manifest_path_is_safe(bare))
		return error_set(unpacker->err, -EBADMSG, "'%s' would leave the tree", found);
	if (!name)
		return error_set(unpacker->err, -EBADMSG, "%s is not in its manifest", found);
	if (!g_str_equal(bare, name) && !g_str_equal(found, name))
		return error_set(unpacker->err, -EBADMSG,
				 "it is incomplete or altered: it has %s where %s should be", found, name);
	if (archive_entry_filetype(unpacker->member) != type || archive_entry_hardlink(unpacker->member))
		return error_set(unpacker->err, -EBADMSG, "%s is not the kind of file that it should be",
				 name);
	return 0;
}

typedef int take_fn(struct unpacker *unpacker, uint64_t offset_bytes, size_t bytes);

/* Gives the member's bytes in whole chunks, and notes its line for SHA256SUMS. */
static int unpacker_drain(struct unpacker *unpacker, const char *name, take_fn *take)
{
	uint64_t size_bytes = (uint64_t)archive_entry_size(unpacker->member);
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		if (archive_read_data(unpacker->archive, unpacker->buffer, bytes) != (ssize_t)bytes)
			return unpacker_fail(unpacker, name);
		digest_add(unpacker->digest, unpacker->buffer, bytes);
		TRY(take(unpacker, at, bytes));
	}
	unpacker->last = digest_end(unpacker->digest);
	if (g_str_equal(name, BUNDLE_SUMS))
		return 0;
	g_autofree char *line = digest_line(&unpacker->last, name);
	fputs(line, unpacker->sums);
	return 0;
}

static int take_version_header(struct unpacker *unpacker, uint64_t offset_bytes, size_t bytes)
{
	json_t *object = offset_bytes ? NULL : json_loadb(unpacker->buffer, bytes, 0, NULL);
	int r = version_header_decode(object, unpacker->header, unpacker->err);
	json_decref(object);
	return r;
}

static int take_manifest(struct unpacker *unpacker, uint64_t offset_bytes, size_t bytes)
{
	int r = manifest_feed(unpacker->listed, unpacker->buffer, bytes, unpacker->err);
	struct error cause = *unpacker->err;
	return r == -EBADMSG ? error_set(unpacker->err, r, "in its " BUNDLE_MANIFEST ", %s", cause.text) : r;
}

static int take_file(struct unpacker *unpacker, uint64_t offset_bytes, size_t bytes)
{
	const struct bundle_reading *reading = unpacker->reading;
	checksum_add(&unpacker->sum, offset_bytes, unpacker->buffer, bytes);
	return reading->piece
		       ? reading->piece(reading->arg, offset_bytes, unpacker->buffer, bytes, unpacker->err)
		       : 0;
}

static void unpacker_expect_line(struct unpacker *unpacker)
{
	g_autofree char *line = NULL;
	size_t capacity = 0;
	bool more = getline(&line, &capacity, unpacker->sums) > 0;
	g_string_assign(unpacker->text, more ? line : "");
}

static int unpacker_mismatch(struct unpacker *unpacker, const char *line)
{
	const char *name = strstr(line, "  ");
	if (!name)
		return error_set(unpacker->err, -EBADMSG, "its " BUNDLE_SUMS " lists files that it lacks");
	return error_set(unpacker->err, -EBADMSG, "%.*s does not match " BUNDLE_SUMS,
			 (int)strcspn(name + 2, "\n"), name + 2);
}

static int take_sums(struct unpacker *unpacker, uint64_t offset_bytes, size_t bytes)
{
	size_t *matched = &unpacker->matched_bytes;
	for (size_t at = 0; at < bytes;) {
		size_t step = MIN(bytes - at, unpacker->text->len - *matched);
		if (!step || memcmp(unpacker->buffer + at, unpacker->text->str + *matched, step) != 0)
			return unpacker_mismatch(unpacker, unpacker->text->str);
		at += step;
		if ((*matched += step) == unpacker->text->len) {
			*matched = 0;
			unpacker_expect_line(unpacker);
		}
	}
	return 0;
}

static int unpacker_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *listed)
{
	struct unpacker *unpacker = arg;
	const struct bundle_reading *reading = unpacker->reading;
	struct manifest_entry entry = *listed;
	uint32_t type = entry.attributes.mode & S_IFMT;
	g_autofree char *name = g_strconcat(BUNDLE_DATA, entry.path, NULL);
	bool in_base =
		S_ISREG(type) && g_str_equal(entry.source, BUNDLE_IN_BASE) && unpacker->header->base_name[0];
	if (!in_base)
		TRY(unpacker_next(unpacker, name, type));
	if (S_ISLNK(type) && g_strcmp0(archive_entry_symlink(unpacker->member), entry.source) != 0)
		return error_set(unpacker->err, -EBADMSG, "%s does not point where its manifest says", name);

	bool included = S_ISREG(type) && !in_base;
	if (included) {
		unpacker->sum = (struct checksum){0};
		if ((uint64_t)archive_entry_size(unpacker->member) != entry.size_bytes)
			return error_set(unpacker->err, -EBADMSG, "%s is not as long as its manifest says",
					 name);
		TRY(unpacker_drain(unpacker, name, take_file));
		if (entry.summed && !checksum_equal(&entry.sum, &unpacker->sum))
			return error_set(unpacker->err, -EBADMSG, "%s does not match its checksum", name);
		entry.summed = true;
		entry.sum = unpacker->sum;
	}
	return reading->entry ? reading->entry(reading->arg, &entry, included ? &unpacker->last : NULL,
					       unpacker->err)
			      : 0;
}

static int unpacker_run(struct unpacker *unpacker)
{
	const struct bundle_reading *reading = unpacker->reading;
	struct version_header *header = unpacker->header;
	if (archive_read_support_format_tar(unpacker->archive) ||
	    archive_read_support_filter_zstd(unpacker->archive) ||
	    archive_read_open_fd(unpacker->archive, reading->fd, BLOCK_BYTES))
		return unpacker_fail(unpacker, "its start");
	header->complete = false;
	TRY(unpacker_next(unpacker, BUNDLE_VERSION_HEADER, S_IFREG));
	TRY(unpacker_drain(unpacker, BUNDLE_VERSION_HEADER, take_version_header));
	if (!header->complete)
		return error_set(unpacker->err, -EBADMSG, "its title is malformed");
	TRY(reading->begin ? reading->begin(reading->arg, header, unpacker->err) : 0);

	TRY(unpacker_next(unpacker, BUNDLE_MANIFEST, S_IFREG));
	TRY(unpacker_drain(unpacker, BUNDLE_MANIFEST, take_manifest));
	TRY(manifest_finish(unpacker->listed, unpacker->err));
	if (unpacker->listed->entries != header->entries || unpacker->listed->files != header->files ||
	    unpacker->listed->bytes != header->bytes)
		return error_set(unpacker->err, -EBADMSG,
				 "it is incomplete: its " BUNDLE_MANIFEST " and title disagree");
	TRY(reading->listed ? reading->listed(reading->arg, unpacker->listed, unpacker->err) : 0);
	TRY(manifest_merge(NULL, unpacker->listed, unpacker_entry, unpacker));

	if (fflush(unpacker->sums) || ferror(unpacker->sums) || fseeko(unpacker->sums, 0, SEEK_SET))
		return error_sys(unpacker->err, -errno, "cannot write a temporary file in %s",
				 reading->scratch);
	unpacker_expect_line(unpacker);
	TRY(unpacker_next(unpacker, BUNDLE_SUMS, S_IFREG));
	TRY(unpacker_drain(unpacker, BUNDLE_SUMS, take_sums));
	return unpacker->text->len ? unpacker_mismatch(unpacker, unpacker->text->str)
				   : unpacker_next(unpacker, NULL, 0);
}

int bundle_read(const struct bundle_reading *reading, struct version_header *ret_version_header,
		struct sha256 *ret_fingerprint, struct error *err)
{
	AUTO_MANIFEST struct manifest *listed = NULL;
	AUTO(bundle_close) FILE *sums = NULL;
	TRY(manifest_create(reading->scratch, true, &listed, err));
	TRY(bundle_temporary(reading->scratch, &sums, err));
	AUTO(digest_free) struct digest *digest = digest_new();
	g_autoptr(GString) text = g_string_new(NULL);
	g_autofree char *buffer = g_malloc(CHUNK_BYTES);
	error_set(err, 0, "cannot read a temporary file in %s", reading->scratch);
	struct unpacker unpacker = {reading, archive_read_new(), NULL,         ret_version_header, listed,
				    digest,  .sums = sums,       .text = text, .buffer = buffer,   err};
	int r = unpacker_run(&unpacker);
	archive_read_free(unpacker.archive);
	*ret_fingerprint = unpacker.last;
	return r;
}
