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

struct extractor {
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

static int extractor_fail(struct extractor *extractor, const char *name)
{
	const char *cause = archive_error_string(extractor->archive);
	return error_set(extractor->err, -EBADMSG, "it is cut short or damaged at %s (%s)", name,
			 cause ? cause : "the data ends");
}

/* With NULL for `name`, the archive must end here. */
static int extractor_next(struct extractor *extractor, const char *name, uint32_t type)
{
	int r = archive_read_next_header(extractor->archive, &extractor->member);
	if (r == ARCHIVE_EOF)
		return name ? error_set(extractor->err, -EBADMSG, "it is incomplete: %s is missing", name)
			    : 0;
	const char *found = r < ARCHIVE_WARN ? NULL : archive_entry_pathname(extractor->member);
	if (!found)
		return extractor_fail(extractor, name ? name : "its end");

	g_autofree char *bare = g_strndup(found, strlen(found) - g_str_has_suffix(found, "/"));
	if (!manifest_path_is_safe(bare))
		return error_set(extractor->err, -EBADMSG, "'%s' would leave the tree", found);
	if (!name)
		return error_set(extractor->err, -EBADMSG, "%s is not in its manifest", found);
	if (!g_str_equal(bare, name) && !g_str_equal(found, name))
		return error_set(extractor->err, -EBADMSG,
				 "it is incomplete or altered: it has %s where %s should be", found, name);
	if (archive_entry_filetype(extractor->member) != type || archive_entry_hardlink(extractor->member))
		return error_set(extractor->err, -EBADMSG, "%s is not the kind of file that it should be",
				 name);
	return 0;
}

typedef int take_fn(struct extractor *extractor, uint64_t offset_bytes, size_t bytes);

/* Gives the member's bytes in whole chunks, and notes its line for SHA256SUMS. */
static int extractor_drain(struct extractor *extractor, const char *name, take_fn *take)
{
	uint64_t size_bytes = (uint64_t)archive_entry_size(extractor->member);
	for (uint64_t at = 0; at < size_bytes; at += CHUNK_BYTES) {
		size_t bytes = MIN(CHUNK_BYTES, size_bytes - at);
		if (archive_read_data(extractor->archive, extractor->buffer, bytes) != (ssize_t)bytes)
			return extractor_fail(extractor, name);
		digest_add(extractor->digest, extractor->buffer, bytes);
		TRY(take(extractor, at, bytes));
	}
	extractor->last = digest_end(extractor->digest);
	if (g_str_equal(name, BUNDLE_SUMS))
		return 0;
	g_autofree char *line = digest_line(&extractor->last, name);
	fputs(line, extractor->sums);
	return 0;
}

static int take_version_header(struct extractor *extractor, uint64_t offset_bytes, size_t bytes)
{
	json_t *object = offset_bytes ? NULL : json_loadb(extractor->buffer, bytes, 0, NULL);
	int r = version_header_decode(object, extractor->header, extractor->err);
	json_decref(object);
	return r;
}

static int take_manifest(struct extractor *extractor, uint64_t offset_bytes, size_t bytes)
{
	int r = manifest_feed(extractor->listed, extractor->buffer, bytes, extractor->err);
	struct error cause = *extractor->err;
	return r == -EBADMSG ? error_set(extractor->err, r, "in its " BUNDLE_MANIFEST ", %s", cause.text) : r;
}

static int take_file(struct extractor *extractor, uint64_t offset_bytes, size_t bytes)
{
	const struct bundle_reading *reading = extractor->reading;
	checksum_add(&extractor->sum, offset_bytes, extractor->buffer, bytes);
	return reading->piece
		       ? reading->piece(reading->arg, offset_bytes, extractor->buffer, bytes, extractor->err)
		       : 0;
}

static void extractor_expect_line(struct extractor *extractor)
{
	g_autofree char *line = NULL;
	size_t capacity = 0;
	bool more = getline(&line, &capacity, extractor->sums) > 0;
	g_string_assign(extractor->text, more ? line : "");
}

static int extractor_mismatch(struct extractor *extractor, const char *line)
{
	const char *name = strstr(line, "  ");
	if (!name)
		return error_set(extractor->err, -EBADMSG, "its " BUNDLE_SUMS " lists files that it lacks");
	return error_set(extractor->err, -EBADMSG, "%.*s does not match " BUNDLE_SUMS,
			 (int)strcspn(name + 2, "\n"), name + 2);
}

static int take_sums(struct extractor *extractor, uint64_t offset_bytes, size_t bytes)
{
	size_t *matched = &extractor->matched_bytes;
	for (size_t at = 0; at < bytes;) {
		size_t step = MIN(bytes - at, extractor->text->len - *matched);
		if (!step || memcmp(extractor->buffer + at, extractor->text->str + *matched, step) != 0)
			return extractor_mismatch(extractor, extractor->text->str);
		at += step;
		if ((*matched += step) == extractor->text->len) {
			*matched = 0;
			extractor_expect_line(extractor);
		}
	}
	return 0;
}

static int extractor_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *listed)
{
	struct extractor *extractor = arg;
	const struct bundle_reading *reading = extractor->reading;
	struct manifest_entry entry = *listed;
	uint32_t type = entry.attributes.mode & S_IFMT;
	g_autofree char *name = g_strconcat(BUNDLE_DATA, entry.path, NULL);
	bool in_base =
		S_ISREG(type) && g_str_equal(entry.source, BUNDLE_IN_BASE) && extractor->header->base_name[0];
	if (!in_base)
		TRY(extractor_next(extractor, name, type));
	if (S_ISLNK(type) && g_strcmp0(archive_entry_symlink(extractor->member), entry.source) != 0)
		return error_set(extractor->err, -EBADMSG, "%s does not point where its manifest says", name);

	bool included = S_ISREG(type) && !in_base;
	if (included) {
		extractor->sum = (struct checksum){0};
		if ((uint64_t)archive_entry_size(extractor->member) != entry.size_bytes)
			return error_set(extractor->err, -EBADMSG, "%s is not as long as its manifest says",
					 name);
		TRY(extractor_drain(extractor, name, take_file));
		if (entry.summed && !checksum_equal(&entry.sum, &extractor->sum))
			return error_set(extractor->err, -EBADMSG, "%s does not match its checksum", name);
		entry.summed = true;
		entry.sum = extractor->sum;
	}
	return reading->entry ? reading->entry(reading->arg, &entry, included ? &extractor->last : NULL,
					       extractor->err)
			      : 0;
}

static int extractor_run(struct extractor *extractor)
{
	const struct bundle_reading *reading = extractor->reading;
	struct version_header *header = extractor->header;
	if (archive_read_support_format_tar(extractor->archive) ||
	    archive_read_support_filter_zstd(extractor->archive) ||
	    archive_read_open_fd(extractor->archive, reading->fd, BLOCK_BYTES))
		return extractor_fail(extractor, "its start");
	header->complete = false;
	TRY(extractor_next(extractor, BUNDLE_VERSION_HEADER, S_IFREG));
	TRY(extractor_drain(extractor, BUNDLE_VERSION_HEADER, take_version_header));
	if (!header->complete)
		return error_set(extractor->err, -EBADMSG, "its header is malformed");
	TRY(reading->begin ? reading->begin(reading->arg, header, extractor->err) : 0);

	TRY(extractor_next(extractor, BUNDLE_MANIFEST, S_IFREG));
	TRY(extractor_drain(extractor, BUNDLE_MANIFEST, take_manifest));
	TRY(manifest_finish(extractor->listed, extractor->err));
	if (extractor->listed->entries != header->entries || extractor->listed->files != header->files ||
	    extractor->listed->bytes != header->bytes)
		return error_set(extractor->err, -EBADMSG,
				 "it is incomplete: its " BUNDLE_MANIFEST " and header disagree");
	TRY(reading->listed ? reading->listed(reading->arg, extractor->listed, extractor->err) : 0);
	TRY(manifest_merge(NULL, extractor->listed, extractor_entry, extractor));

	if (fflush(extractor->sums) || ferror(extractor->sums) || fseeko(extractor->sums, 0, SEEK_SET))
		return error_sys(extractor->err, -errno, "cannot write a temporary file in %s",
				 reading->scratch);
	extractor_expect_line(extractor);
	TRY(extractor_next(extractor, BUNDLE_SUMS, S_IFREG));
	TRY(extractor_drain(extractor, BUNDLE_SUMS, take_sums));
	return extractor->text->len ? extractor_mismatch(extractor, extractor->text->str)
				    : extractor_next(extractor, NULL, 0);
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
	struct extractor extractor = {reading, archive_read_new(), NULL,         ret_version_header, listed,
				      digest,  .sums = sums,       .text = text, .buffer = buffer,   err};
	int r = extractor_run(&extractor);
	archive_read_free(extractor.archive);
	*ret_fingerprint = extractor.last;
	return r;
}
